import { hasWorker } from "../agents/queue";
import { api } from "../api/client";
import { readAll } from "../api/queries";
import { commands } from "../lib/commands";
import { plural } from "../lib/format";
import { onlineRunners } from "../runners/online";
import { healthOf } from "../subscriptions/health";

export interface SetUpStep {
  title: string;
  state: "done" | "to_do" | "failing";
  /** What is there, or what is lacking and why it matters. */
  text: string;
  command?: string;
  href: string;
}

async function readSetUp(signal: AbortSignal) {
  const [agents, hooks, subscriptions, runners, failures] = await Promise.all([
    readAll("/agents", { signal }),
    readAll("/hooks", { signal }),
    readAll("/subscriptions", { signal }),
    onlineRunners(signal),
    readAll("/hook-failures", { signal }),
  ]);
  const [queues, budgets, succeeded, deliveries] = await Promise.all([
    readAll("/queues", { signal }),
    api.get("/budgets", { signal }),
    api.get("/tasks", { query: { state: "succeeded", limit: 1 }, signal }),
    api.get("/events", { query: { type: "delivery.*", order: "newest", limit: 1 }, signal }),
  ]);
  return {
    agents,
    hooks,
    subscriptions,
    runners,
    failures,
    queues,
    budgets: budgets.items,
    succeeded: succeeded.items,
    hasDelivery: deliveries.items.length > 0,
  };
}

type SetUp = Awaited<ReturnType<typeof readSetUp>>;

function forge({ hooks, failures, hasDelivery }: SetUp): SetUpStep {
  const step = { title: "A forge sends work", href: "#/hooks" };
  const [failure] = failures;
  if (failure)
    return {
      ...step,
      state: "failing",
      text: `The hook ${failure.hook} has failed: ${failure.detail ?? ""}`,
      command: `fencepost hook refusals ${failure.hook}\nfencepost hook deliveries ${failure.hook}`,
    };
  if (hasDelivery || hooks.some((hook) => hook.forge))
    return { ...step, state: "done", text: `Work comes through ${plural(hooks.length, "hook")}.` };
  const [hook] = hooks;
  if (hook) {
    const text = `Nothing has come to ${hook.url} lately. Give its sender that URL, or try it:`;
    return { ...step, state: "to_do", text, command: commands.delivery(hook.name, hook.scheme !== "bearer") };
  }
  const text =
    "No forge is connected. This asks for GitHub, Gitea or GitLab and a repository, and also sets up the agents, the reports and a budget.";
  return { ...step, state: "to_do", text, command: "fencepost init" };
}

function agent({ agents }: SetUp): SetUpStep {
  const step = { title: "An agent takes tasks", href: "#/agents" };
  if (agents.length)
    return {
      ...step,
      state: "done",
      text: `There ${agents.length === 1 ? "is" : "are"} ${plural(agents.length, "agent")}.`,
    };
  return { ...step, state: "to_do", text: "There is no agent. To try one without a forge:", command: commands.agent };
}

function runner({ hooks, runners, queues }: SetUp): SetUpStep {
  const step = { title: "A runner does the work", href: "#/runners" };
  const offers = runners.flatMap(({ inventory }) => inventory.agents ?? []);
  const refusal = offers.find((offer) => offer.refusal);
  if (refusal)
    return {
      ...step,
      state: "failing",
      text: `A runner refuses ${refusal.name}: ${refusal.refusal ?? ""}`,
      command: "fencepost doctor",
    };
  const unserved = queues.filter((queue) => !hasWorker(queue) && !offers.some(({ name }) => name === queue.agent));
  const [first] = unserved;
  if (!queues.length)
    return {
      ...step,
      state: "to_do",
      text: "No runner is online. This starts one for a trial agent:",
      command: commands.runner,
    };
  if (!first) return { ...step, state: "done", text: "Every agent has a runner or a worker." };
  const names = unserved.length > 1 ? `${first.agent} and ${plural(unserved.length - 1, "other agent")}` : first.agent;
  const command = hooks.some((hook) => hook.forge)
    ? "fencepost runner --config runner.toml"
    : `fencepost runner --agent ${first.agent} -- COMMAND`;
  return { ...step, state: "to_do", text: `Nothing is online for ${names}.`, command };
}

function reports({ subscriptions }: SetUp): SetUpStep {
  const step = { title: "Results are reported", href: "#/subscriptions" };
  const broken = subscriptions.find((subscription) => healthOf(subscription) !== "enabled");
  if (broken) {
    const command = `fencepost subscription ${broken.disabled_reason ? "enable" : "test"} ${broken.name}`;
    return { ...step, state: "failing", text: `The subscription ${broken.name} is ${healthOf(broken)}.`, command };
  }
  if (subscriptions.length)
    return { ...step, state: "done", text: `Results go to ${plural(subscriptions.length, "subscription")}.` };
  return {
    ...step,
    state: "to_do",
    text: "Results go nowhere. To get them as webhooks, put your own address in this:",
    command: commands.subscription,
  };
}

function budget({ agents, budgets }: SetUp): SetUpStep {
  const step = { title: "Spending has a cap", href: "#/budgets" };
  if (budgets.length) return { ...step, state: "done", text: "The tenant has a budget." };
  const capped = agents.filter((one) => one.budgets.length);
  if (capped.length)
    return { ...step, state: "done", text: `Budgets cap ${capped.length} of ${plural(agents.length, "agent")}.` };
  return {
    ...step,
    state: "to_do",
    text: "Nothing caps the cost. This caps it at 200 a day:",
    command: commands.budget,
  };
}

function firstTask({ agents, hooks, succeeded }: SetUp): SetUpStep {
  const step = { title: "A task has succeeded", href: "#/tasks" };
  if (succeeded.length) return { ...step, state: "done", text: "It works from end to end." };
  if (hooks.some((hook) => hook.forge))
    return { ...step, state: "to_do", text: "None has yet. Mention the bot on an issue." };
  return {
    ...step,
    state: "to_do",
    text: "None has yet.",
    command: agents[0] ? commands.taskFor(agents[0].name) : commands.task,
  };
}

export async function setUpSteps(signal: AbortSignal): Promise<SetUpStep[]> {
  const setUp = await readSetUp(signal);
  return [forge, agent, runner, reports, budget, firstTask].map((step) => step(setUp));
}
