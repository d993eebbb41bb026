import { createServer } from "node:http";
import type { Schema } from "../src/api/client";
import { button, card, expect, link, state, submit, test } from "./support/fixtures";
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

test("agents on a later page show their queues", async ({ page, tenant, open }) => {
  await Promise.all(Array.from({ length: 50 }, (_, index) => tenant.agent(`agent-${index}`)));
  await tenant.agent("last", { paused: true });
  await open("#/agents");
  await button(page, "Next").click();
  await expect(page.getByRole("row", { name: /^last/ })).toContainText("Paused");
});
