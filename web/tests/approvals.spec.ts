import type { Schema } from "../src/api/client";
import { button, card, expect, state, test } from "./support/fixtures";
import { DIFF } from "./support/scene";

test("a requester cannot approve, and can reject with a note", async ({ page, tenant, open, guard }) => {
  guard.errors.push(/403.*decision/);
  await tenant.agent("deployer", { requires_approval: true });
  const task = await tenant.task({ agent: "deployer", title: "Deploy", input: { version: "1.4.0" } });
  await open(`#/tasks/${task.id}`);
  await page.getByRole("link", { name: "Review it" }).click();
  await expect(card(page, "Input")).toContainText('"version": "1.4.0"');
  await button(page, "Approve").click();
  await expect(card(page, "Your decision").getByRole("alert")).toBeVisible();

  await page.getByLabel("Note").fill("Not on a Friday");
  await button(page, "Reject").click();
  await expect(state(page)).toHaveText("Rejected");
  expect((await tenant.call<Schema<"Task">>("GET", `/tasks/${task.id}`)).reason).toContain("Not on a Friday");
});

test("a question is answered, but not while its diff differs from its digest", async ({ page, tenant, open }) => {
  await tenant.agent("fixer", { lease_seconds: 600 });
  await tenant.task({ agent: "fixer", title: "Fix" });
  const worker = await tenant.claim("fixer");
  const artifacts = [await worker.upload("changes.diff", DIFF)];
  const { id } = await worker.fenced<Schema<"Approval">>("approvals", {
    title: "Where?",
    artifacts,
    answer_schema: { enum: ["eu", "us"] },
  });

  await page.route("**/artifacts/*", (route) => route.fulfill({ body: DIFF.replace("round", "floor") }), { times: 1 });
  await open(`#/approvals/${id}`, await tenant.person("reviewer", "tasks:read", "approvals:decide"));
  await expect(page.getByRole("alert")).toContainText("do not match their digest");
  await expect(button(page, "Approve")).toBeDisabled();

  await page.reload();
  await expect(card(page, "Diff")).toContainText("+2 −1");
  await page.getByLabel("Answer", { exact: true }).selectOption("us");
  await button(page, "Approve").click();
  await expect(state(page)).toHaveText("Approved");
  expect((await tenant.call<Schema<"Approval">>("GET", `/approvals/${id}`)).answer).toBe("us");
});
