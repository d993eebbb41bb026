// The client of the suite that all SDKs share, in tests/outside/sdks. It prints what it saw, as JSON.
import { setTimeout } from "node:timers/promises";

import { Client, VerificationError, verifyReceipt } from "fencepost";

const client = new Client();

async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

function whyNot(verify, ...values) {
  try {
    verify(...values);
  } catch (error) {
    if (error instanceof VerificationError) return error.message;
    throw error;
  }
  return "it verifies";
}

async function decide(verdict) {
  const run = await client.startRun("gated", { input: { n: 1 } });
  await client.signalRun(run.id, "go", { word: "now" });
  let pending;
  while (!([pending] = await all(client.listApprovals({ state: "pending", run_id: run.id }))).length)
    await setTimeout(50);
  await client[verdict](await client.getApproval(pending.id), { note: "Seen" });
  return client.waitForRun(run.id);
}

const stories = {
  async tasks() {
    await client.putAgent("idle", { max_attempts: 1 });
    const task = await client.createTask({ title: "One", agent: "worker", input: [["echo", 2n ** 64n + 1n]] });
    const ended = await client.waitForTask(task.id);
    const many = Array(1_001).fill({ title: "Many", agent: "idle", labels: { "a&b": "c d" } });
    const outcomes = await client.createTasks([...many, { title: "" }]);
    const createKeyed = async () =>
      (await client.createTask({ title: "Keyed", agent: "idle" }, { idempotencyKey: "mine" })).id;
    const keyed = [await createKeyed(), await createKeyed()];
    const late = await client.waitForTask(keyed[0], { signal: AbortSignal.timeout(100) }).catch((error) => error);
    if (late.name === "TimeoutError") await client.steerTask(keyed[0], "Hurry");
    const refusal = await client.createTask({ title: "Lost", agent: "nobody" }).catch((error) => error);
    const listed = await all(client.listTasks({ agent: "idle", labels: { "a&b": "c d" } }));
    return {
      ended: [ended.state, String(ended.result[0])],
      refused_items: outcomes.flatMap(({ error }, place) => (error ? [place] : [])),
      listed: new Set(listed.map(({ id }) => id)).size,
      keyed: new Set(keyed).size,
      states: [(await client.cancelTask(keyed[0], "Enough")).state, (await client.retryTask(keyed[0])).state],
      refusal: [refusal.status, refusal.code],
    };
  },

  async runs() {
    const approved = await decide("approve");
    const rejected = await decide("reject");
    const cancelled = await client.cancelRun((await client.startRun("gated")).id);
    const receipt = await client.getReceipt(approved.id);
    const payload = btoa(atob(receipt.payload).replaceAll("succeeded", "cancelled"));
    return {
      states: [approved.state, rejected.state, (await client.getRun(cancelled.id)).state],
      output: approved.output,
      listed: (await all(client.listRuns({ workflow: "gated" }))).length,
      signed_state: (await client.verifyReceipt(receipt)).predicate.run.state,
      forged: whyNot(verifyReceipt, { ...receipt, payload }, await client.getKeys()),
      other_keys: whyNot(verifyReceipt, JSON.stringify(receipt), { keys: [] }),
    };
  },

  async events() {
    for await (const event of client.events({ cursor: "now", type: "task.created" })) console.log(event.task_id);
  },

  webhook(body, headerText, ...secrets) {
    const headers = JSON.parse(headerText);
    return {
      titles: secrets.slice(0, 2).map((secret) => client.verifyWebhook(Buffer.from(body), headers, secret).task.title),
      other_secret: whyNot(client.verifyWebhook, body, headers, secrets[2]),
      changed: whyNot(client.verifyWebhook, `${body} `, headers, secrets[0]),
    };
  },
};

const [story, ...values] = process.argv.slice(2);
console.log(JSON.stringify(await stories[story](...values)));
