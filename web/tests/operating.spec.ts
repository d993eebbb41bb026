import { createServer } from "node:http";
import type { Schema } from "../src/api/client";
import { button, card, expect, heading, link, state, submit, test } from "./support/fixtures";
import { listen } from "./support/server";
import { HOOK_SECRET, Tenant } from "./support/tenant";

test("a task is given to one agent and then another, and shows who resolved or cancelled it", async ({
  page,
  tenant,
  open,
}) => {
  await tenant.agent("payer", { on_expiry: "hold", lease_seconds: 1 });
  await tenant.agent("clerk");
  const { id } = await tenant.task({ title: "Pay" });
  await open(`#/tasks/${id}`);
  await button(page, "Assign").click();
  await submit(page, "Assign", { Agent: "clerk" });
  await button(page, "Reassign").click();
  await submit(page, "Assign", { Agent: "payer" });
  await tenant.claim("payer");
  await button(page, "Resolve").click();
  await submit(page, "Resolve", { Result: '{"payment": 18446744073709551617}' });
  await expect(state(page)).toHaveText("Succeeded");
  await link(page, "Result").click();
  await expect(card(page, "Result")).toContainText("18446744073709551617");
  await expect(card(page, "History").getByRole("listitem")).toHaveText([
    /Resolved as succeeded by ops/,
    /Assigned to payer by ops/,
    /Assigned to clerk by ops/,
  ]);

  const other = await tenant.task({ title: "Refund" });
  await open(`#/tasks/${other.id}`, await tenant.person("night-shift", "tasks:read", "tasks:write"));
  await button(page, "Cancel").click();
  await submit(page, "Cancel task");
  await expect(card(page, "History")).toContainText("Cancelled by night-shift");
});

test("a run is paused, resumed, cancelled and retried", async ({ page, tenant, open }) => {
  await tenant.call("PUT", "/workflows/wait", { steps: { review: { kind: "approval" } } });
  const { id } = await tenant.call<Schema<"Run">>("POST", "/workflows/wait/runs", {});
  await open(`#/runs/${id}`);
  await button(page, "Pause").click();
  await expect(state(page)).toHaveText("Paused");
  await button(page, "Resume").click();
  await expect(state(page)).toHaveText("Running");
  await button(page, "Cancel").click();
  await submit(page, "Cancel run", { Reason: "Not today" });
  await expect(state(page)).toHaveText("Cancelled");
  await expect(page.locator(".notice")).toContainText("Not today");
  await expect(card(page, "Details")).toContainText("Cancelled byops");
  await button(page, "Retry").click();
  await expect(state(page)).toHaveText("Running");
});

test("a subscription is made, its failed and waiting calls are replayed, and it is enabled again", async ({
  page,
  tenant,
  open,
}) => {
  let status = 500;
  const url = await listen(
    createServer((_, response) => response.writeHead(status, status === 429 ? { "Retry-After": "3600" } : {}).end()),
  );
  const calls = card(page, "Deliveries").locator("tbody tr");
  await open("#/subscriptions");
  await button(page, "New subscription").click();
  await submit(page, "Create", {
    Name: "results",
    URL: url,
    "Signing secrets": `whsec_${btoa("a".repeat(32))}`,
    Events: "task.created",
  });
  await button(page, "Send a test").click();
  await expect(calls).toHaveText([/Failed/]);
  status = 429;
  await tenant.task({ title: "First" });
  await expect(card(page, "Details")).toContainText("Resumes");
  status = 204;
  await button(page, "Replay").click();
  await expect(page.getByText("Sending 2 calls now.")).toBeVisible();
  await expect(calls).toHaveText([/Delivered/, /Delivered/]);

  status = 410;
  await tenant.task({ title: "Second" });
  await expect(state(page)).toHaveText("Disabled");
  status = 204;
  await button(page, "Enable").click();
  await expect(state(page)).toHaveText("Enabled");
  await button(page, "Edit").click();
  await submit(page, "Save", { "Only with labels": "team: cart" });
  await expect(card(page, "Details")).toContainText("team:cart");
});

test("the overview lists failing and disabled subscriptions, for those who may read them", async ({
  page,
  tenant,
  open,
}) => {
  const url = await listen(
    createServer((request, response) => response.writeHead(Number(request.url?.slice(1))).end()),
  );
  const secrets = [`whsec_${btoa("a".repeat(32))}`];
  for (const [name, status] of Object.entries({ healthy: 204, locked: 401, gone: 410 }))
    await tenant.call("PUT", `/subscriptions/${name}`, { kind: "webhook", url: `${url}/${status}`, secrets });
  await tenant.task({ title: "Something to tell of" });
  // Starting to fail has no event, so an open page would learn of it only at its next poll.
  await expect
    .poll(async () => (await tenant.call<Schema<"Subscription">>("GET", "/subscriptions/locked")).failing_since)
    .toBeTruthy();

  await open("#/");
  const rows = card(page, "Needs a person").getByRole("row", { name: /Subscription/ });
  await expect(rows).toHaveText([/Disabled.*gone.*410/, /Failing.*locked/]);
  await link(page, /^Subscription locked/).click();
  await expect(state(page)).toHaveText("Failing");

  await open("#/", await tenant.person("viewer", "tasks:read"));
  await expect(card(page, "Needs a person")).toContainText("Nothing needs you");
});

test("an agent whose runner is busy or refuses it is not said to have no worker", async ({ page, tenant, open }) => {
  // Nobody has ever asked for these agents' work, so they are stalled at once.
  await Promise.all(["alone", "behind", "hog", "unwanted"].map((name) => tenant.agent(name)));
  for (const agent of ["alone", "hog", "unwanted"]) await tenant.task({ agent, title: "Work" });
  const { id } = await tenant.task({ agent: "behind", title: "Work" });
  const { task, attempt } = await tenant.claim("hog");
  await tenant.call("POST", "/runners/a-spare/instances", {});
  await tenant.call("POST", "/runners/build-box/instances", {
    concurrency: 1,
    agents: [
      { name: "behind", driver: "command" },
      { name: "hog", driver: "command" },
      { name: "unwanted", driver: "command", refusal: "its program has changed" },
    ],
    runs: [{ agent: "hog", task_id: task.id, attempt_id: attempt.id, state: "running" }],
  });
  // Pages of one put the busy runner on the second.
  await page.route(/\/api\/v1\/runners\?/, (route) =>
    route.continue({
      url: route
        .request()
        .url()
        .replace(/limit=\d+/, "limit=1"),
    }),
  );

  for (const hash of ["#/", "#/agents"]) {
    await open(hash);
    await expect(heading(page)).toHaveText(hash === "#/" ? "Overview" : "Agents");
    const row = (name: RegExp) => page.getByRole("row", { name });
    await expect(row(/behind/)).toContainText("Runner busy");
    await expect(row(/behind/)).toContainText(/build-box is busy.*concurrency/);
    await expect(row(/unwanted/)).toContainText("Runner refuses");
    await expect(row(/alone/)).toContainText("No worker");
  }
  await open(`#/tasks/${id}`);
  await expect(page.locator(".notice")).toContainText(/Runner busy.*build-box.*concurrency/);

  // An agent's own token is not shown a runner that it shares.
  const { token } = await tenant.call<Schema<"MintedToken">>("POST", "/tokens", {
    subject: "narrow",
    agent: "behind",
    scopes: ["tasks:read"],
  });
  await open(`#/tasks/${id}`, token);
  await expect(page.locator(".notice.warn")).toContainText(/Unclaimed.*Not every runner can be seen/);
});

test("agents on a later page show their queues", async ({ page, tenant, open }) => {
  await Promise.all(Array.from({ length: 50 }, (_, index) => tenant.agent(`agent-${index}`)));
  await tenant.agent("last", { paused: true });
  await open("#/agents");
  await button(page, "Next").click();
  await expect(page.getByRole("row", { name: /^last/ })).toContainText("Paused");
});

test("an agent that its budget or its tenant's pause holds is not called idle", async ({
  page,
  server,
  tenant,
  open,
}) => {
  await tenant.agent("capped", { budgets: [{ attempts: 1, window_seconds: 31_536_000 }] });
  await tenant.agent("free");
  for (const title of ["First", "Second"]) await tenant.task({ agent: "capped", title });
  await (await tenant.claim("capped")).complete({ outcome: "succeeded" });
  await open("#/");
  await expect(card(page, "Needs a person")).toContainText(/Budget spentAgent capped/);
  await open("#/agents");
  await expect(page.locator("tbody tr")).toHaveText([/capped.*Budget spent/, /free.*Idle/]);

  await Tenant.operator(server).call("POST", `/tenants/${tenant.slug}/pause`);
  await link(page, /^free/).click();
  await expect(state(page)).toHaveText("Paused");
  await expect(page.locator("main .notice")).toContainText("An operator has paused the tenant.");
});

test("a paused schedule lists no next times", async ({ page, tenant, open }) => {
  await tenant.agent("triager");
  await tenant.call("PUT", "/schedules/yearly", { cron: "@yearly", agent: "triager" });
  await open("#/schedules/yearly");
  await expect(card(page, "Next times").locator("time")).toHaveCount(5);
  await button(page, "Pause").click();
  await expect(card(page, "Next times")).toHaveText("Next timesNothing is due while it is paused");
});

test("the overview sees every hook and every agent", async ({ page, tenant, open }) => {
  const many = (spec: object) => Object.fromEntries(Array.from({ length: 201 }, (_, index) => [`a${index}`, spec]));
  const hook = { scheme: "github", secrets: [HOOK_SECRET] };
  await tenant.call("PUT", "/apply", { agents: { ...many({}), last: {} }, hooks: { ...many(hook), last: hook } });
  const items = [...Object.keys(many({})), "last"].map((agent) => ({ agent, title: "Waits" }));
  await tenant.call("POST", "/batch/tasks", { items });
  await tenant.deliver("last", "push", {}, "another-secret");
  await open("#/");
  await expect(card(page, "Needs a person")).toContainText(/Hook last.*Agent last/);
});

test("the audit log is searched by text, id, actor and day", async ({ page, server, tenant, open }) => {
  await tenant.agent("needle");
  const { id } = await new Tenant(server, tenant.slug, await tenant.person("night-shift", "tasks:write")).task({
    title: "Old",
  });
  await tenant.call("POST", "/batch/tasks", { items: Array.from({ length: 60 }, () => ({ title: "Newer" })) });
  const rows = page.locator("tbody tr");
  for (const [filter, text, found] of [
    ["Search", "NEEDLE", /agent.created/],
    ["Search", id, /night-shift/],
    ["Actor", "night-shift", /task.created/],
  ] as const) {
    await open("#/audit");
    await expect(rows).toHaveCount(50);
    await page.getByLabel(filter, { exact: true }).fill(text);
    await page.keyboard.press("Enter");
    await expect(rows).toHaveText([found]);
  }
  await page.getByLabel("Until").fill("2020-01-01");
  await expect(page.getByText("No events match")).toBeVisible();
});
