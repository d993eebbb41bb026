import { createServer } from "node:http";
import type { Schema } from "../src/api/client";
import { button, card, expect, heading, link, state, submit, test } from "./support/fixtures";
import { listen } from "./support/server";

test("a task is assigned, and resolved once it is uncertain", async ({ page, tenant, open }) => {
  await tenant.agent("payer", { on_expiry: "hold", lease_seconds: 1 });
  const { id } = await tenant.task({ title: "Pay" });
  await open(`#/tasks/${id}`);
  await button(page, "Assign").click();
  await submit(page, "Assign", { Agent: "payer" });
  await tenant.claim("payer");
  await button(page, "Resolve").click();
  await submit(page, "Resolve", { Result: '{"payment": 18446744073709551617}' });
  await expect(state(page)).toHaveText("Succeeded");
  await link(page, "Result").click();
  await expect(card(page, "Result")).toContainText("18446744073709551617");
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
  await button(page, "Retry").click();
  await expect(state(page)).toHaveText("Running");
});

test("a subscription is tested, and its failed call is replayed", async ({ page, tenant, open }) => {
  let status = 500;
  const url = await listen(createServer((_, response) => response.writeHead(status).end()));
  const secrets = [`whsec_${btoa("a".repeat(32))}`];
  await tenant.call("PUT", "/subscriptions/results", { kind: "webhook", url, secrets });
  await open("#/subscriptions/results");
  await button(page, "Send a test").click();
  await expect(card(page, "Deliveries")).toContainText("Failed");
  status = 204;
  await button(page, "Replay failed deliveries").click();
  await expect(page.getByText("Queued 1 call again.")).toBeVisible();
  await expect(card(page, "Deliveries")).toContainText("Delivered");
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
  await expect(page.locator(".notice")).toContainText(/Unclaimed.*Not every runner can be seen/);
});

test("agents on a later page show their queues", async ({ page, tenant, open }) => {
  await Promise.all(Array.from({ length: 50 }, (_, index) => tenant.agent(`agent-${index}`)));
  await tenant.agent("last", { paused: true });
  await open("#/agents");
  await button(page, "Next").click();
  await expect(page.getByRole("row", { name: /^last/ })).toContainText("Paused");
});
