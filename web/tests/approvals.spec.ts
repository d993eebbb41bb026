import type { Schema } from "../src/api/client";
import { button, card, expect, link, state, test } from "./support/fixtures";
import { DIFF } from "./support/scene";

test("a requester is told why they cannot approve, and can reject with a note", async ({ page, tenant, open }) => {
  await tenant.agent("deployer", { requires_approval: true });
  const task = await tenant.task({ agent: "deployer", title: "Deploy", input: { version: "1.4.0" } });
  await open(`#/tasks/${task.id}`);
  await page.getByRole("link", { name: "Review it" }).click();
  await expect(card(page, "Input")).toContainText('"version": "1.4.0"');
  await expect(card(page, "Your decision")).toContainText(/You cannot approve this.*`ops` asked for this/);
  await expect(button(page, "Approve")).toHaveCount(0);

  await page.getByLabel("Note").fill("Not on a Friday");
  await button(page, "Reject").click();
  await expect(state(page)).toHaveText("Rejected");
  const rejected = await tenant.call<Schema<"Approval">>("GET", `/approvals/${task.approval_id}`);
  expect(rejected.note).toBe("Not on a Friday");
  await expect(card(page, "What followed")).toContainText(/Deploy.*Failed.*rejected by ops/);
});

test("someone who is no approver is told so, and is offered neither verdict", async ({ page, tenant, open }) => {
  await tenant.agent("deployer", { requires_approval: true, approval: { approvers: ["lead"] } });
  const { approval_id } = await tenant.task({ agent: "deployer", title: "Deploy" });
  const people = {
    "not among the `approvers`": await tenant.reviewer(),
    "approvals:decide": await tenant.person("lead", "tasks:read"),
  };
  for (const [why, token] of Object.entries(people)) {
    await open(`#/approvals/${approval_id ?? ""}`, token);
    await expect(page.locator(".notice", { hasText: "You cannot decide this." })).toContainText(why);
    await expect(page.getByRole("button", { name: /Approve|Reject/ })).toHaveCount(0);
  }
});

test("a plain question has a box for its answer, and the deadline of its attempt", async ({ page, tenant, open }) => {
  await tenant.agent("fixer", { lease_seconds: 600, timeout_seconds: 1800 });
  await tenant.task({ agent: "fixer", title: "Fix" });
  const worker = await tenant.claim("fixer");
  const { id } = await worker.fenced<Schema<"Approval">>("approvals", { title: "Which database?" });
  const deadline = page.locator(`time[datetime="${worker.attempt.timeout_at}"]`);
  await open("#/approvals", await tenant.reviewer());
  await expect(deadline).toBeVisible();
  await link(page, /^Which database/).click();
  await expect(card(page, "Details").locator(deadline)).toBeVisible();

  await button(page, "Send answer").click();
  await expect(page.getByRole("alert")).toHaveText("Give an answer first.");
  await page.getByLabel("Answer", { exact: true }).fill("The replica");
  await button(page, "Send answer").click();
  await expect(state(page)).toHaveText("Approved");
  expect((await tenant.call<Schema<"Approval">>("GET", `/approvals/${id}`)).answer).toBe("The replica");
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
  await open(`#/approvals/${id}`, await tenant.reviewer());
  await expect(page.getByRole("alert")).toContainText("do not match their digest");
  await expect(button(page, "Send answer")).toBeDisabled();

  await button(page, "Try again").click();
  await expect(card(page, "Diff")).toContainText("+2 −1");
  await page.getByLabel("Answer", { exact: true }).selectOption("us");
  await button(page, "Send answer").click();
  await expect(state(page)).toHaveText("Approved");
  expect((await tenant.call<Schema<"Approval">>("GET", `/approvals/${id}`)).answer).toBe("us");
});

test("what cannot be shown is named, and must be accepted before it is approved", async ({ page, tenant, open }) => {
  await tenant.agent("fixer", { lease_seconds: 600 });
  await tenant.task({ agent: "fixer", title: "Fix" });
  const worker = await tenant.claim("fixer");
  const binaryDiff = `${DIFF}diff --git a/logo.png b/logo.png\nGIT binary patch\nliteral 0\nHcmV?d00001\n`;
  const artifacts = [
    await worker.upload("changes.diff", binaryDiff),
    await worker.upload("tool", "\0ELF"),
    await worker.upload("huge.log", "x".repeat(16 * 2 ** 20 + 1)),
  ];
  const { id } = await worker.fenced<Schema<"Approval">>("approvals", {
    title: "Push?",
    kind: "permission",
    artifacts,
  });

  await open(`#/approvals/${id}`, await tenant.reviewer());
  const ticks = page.getByLabel("I accept what this page cannot show");
  await expect(page.locator(".unshown li")).toHaveText([
    "logo.png is binary",
    "tool is not text",
    "huge.log has 16.0 MiB, which is over 16 MiB",
  ]);
  for (const tick of await ticks.all()) {
    await expect(button(page, "Approve")).toBeDisabled();
    await tick.check();
  }
  await button(page, "Approve").click();
  await expect(state(page)).toHaveText("Approved");
});

test("a task is not approved until its skill's files have loaded", async ({ page, tenant, open, guard }) => {
  guard.errors.push(/503.*skills/);
  const files = { "SKILL.md": "---\nname: release\ndescription: Releases.\n---\nRun it.\n", "run.sh": "make ship" };
  await tenant.call("PUT", "/skills/release", { files, binary_files: { tool: btoa("\0\xffELF") } });
  await tenant.agent("deployer", { requires_approval: true });
  const task = await tenant.task({ agent: "deployer", title: "Release", skill: "release" });

  await page.route("**/skills/*", (route) => route.fulfill({ status: 503 }), { times: 1 });
  await open(`#/approvals/${task.approval_id ?? ""}`, await tenant.reviewer());
  await expect(page.getByRole("alert")).toBeVisible();
  await expect(button(page, "Approve")).toBeDisabled();

  await button(page, "Try again").click();
  await page.getByText("release/run.sh").click();
  await expect(page.getByText("make ship")).toBeVisible();
  await expect(page.locator(".unshown")).toHaveText("release/tool is binary");
  await expect(button(page, "Approve")).toBeDisabled();
  await page.getByLabel("I accept what this page cannot show").check();
  await button(page, "Approve").click();
  await expect(state(page)).toHaveText("Approved");
});

test("evidence counts as the worker's only if its attempt recorded it", async ({ page, tenant, open }) => {
  await tenant.agent("fixer");
  const review = { kind: "approval", needs: ["fix"], content: "{{ steps.fix.output }}" };
  await tenant.call("PUT", "/workflows/fix", { steps: { fix: { kind: "task", agent: "fixer" }, review } });
  const check = { command: "make test", passed: true };
  const observed = { driver: "command", check, network: "open", hosts_refused: ["evil.test:80"] };
  for (const recorded of [undefined, observed]) {
    const { id } = await tenant.call<Schema<"Run">>("POST", "/workflows/fix/runs", {});
    const worker = await tenant.claim("fixer");
    await worker.complete({ outcome: "succeeded", result: { reported: "Fixed", observed }, observed: recorded });
    await open(`#/runs/${id}?step=review`);
    await link(page, "Review").click();
    await expect(card(page, "Observed")).toContainText(recorded ? "What the worker saw" : "Unconfirmed");
    await expect(card(page, "Observed")).toContainText(/Open to any host.*evil\.test:80/);
  }
});

test("true evidence from a for_each or a child run is confirmed", async ({ page, tenant, open }) => {
  await tenant.agent("fixer");
  await tenant.call("PUT", "/workflows/child", {
    steps: { fix: { kind: "task", agent: "fixer" } },
    output: "{{ steps.fix.output }}",
  });
  const steps = {
    child: { kind: "workflow", workflow: "child" },
    each: { kind: "task", agent: "fixer", for_each: [1, 2] },
    review: {
      kind: "approval",
      needs: ["child", "each"],
      content: { child: "{{ steps.child.output }}", each: "{{ steps.each.output }}" },
    },
  };
  await tenant.begin("fix", { steps });
  for (const exit_code of [0, 1, 2]) {
    const observed = { driver: "command", exit_code };
    await (
      await tenant.claim("fixer")
    ).complete({ outcome: "succeeded", result: { reported: "Fixed", observed }, observed });
  }
  await open(`#/approvals/${(await tenant.pending()).id}`);
  await expect(link(page, "What the worker saw")).toHaveCount(3);
  await expect(page.getByText(/unconfirmed/i)).toHaveCount(0);
});
