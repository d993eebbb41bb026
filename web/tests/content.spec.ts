import { readFileSync } from "node:fs";
import type { Schema } from "../src/api/client";
import { button, card, expect, heading, link, submit, test } from "./support/fixtures";

const MARKUP = `<img src=x onerror="console.error('ran')"><b id="injected">bold</b>`;
const NUMBERS = '{"id":18446744073709551617,"ratio":1.0,"tiny":1e-400,"__proto__":{"isLosslessNumber":true}}';

test("markup stays text, and an artifact downloads instead of rendering", async ({ page, tenant, open }) => {
  await tenant.agent("fixer", { description: MARKUP });
  await tenant.task({ agent: "fixer", title: MARKUP, input: MARKUP, labels: { note: MARKUP } });
  const worker = await tenant.claim("fixer");
  await worker.log({ kind: "message", text: MARKUP });
  await worker.upload("report.html", MARKUP);
  await worker.complete({ outcome: "succeeded", result: MARKUP, reason: MARKUP });

  await open("#/agents");
  await expect(page.getByRole("table")).toContainText(MARKUP);
  await open(`#/tasks/${worker.task.id}`);
  await expect(heading(page)).toHaveText(MARKUP);
  for (const view of ["Input", "Log", "Conversation", "Result"]) {
    await link(page, view).click();
    await expect(card(page, view)).toContainText(MARKUP);
    await expect(page.locator("#injected, main img")).toHaveCount(0);
  }
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
  expect(download.suggestedFilename()).toBe("report.html");
  expect(readFileSync(await download.path(), "utf8")).toBe(MARKUP);
});

test("an approval shows invisible characters, and every line of a diff for what it is", async ({
  page,
  tenant,
  open,
}) => {
  await tenant.agent("fixer", { lease_seconds: 600 });
  await tenant.task({ agent: "fixer", title: "Fix" });
  const worker = await tenant.claim("fixer");
  const diff = "--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- a comment\n+++ admin\u202e only\r\nafter the hunk\n";
  const artifacts = [await worker.upload("changes.diff", diff)];
  const { id } = await worker.fenced<Schema<"Approval">>("approvals", {
    title: "Safe\u2066?",
    content: { to: "a\u200bb", title: "Not hidden" },
    artifacts,
  });

  await open(`#/approvals/${id}`);
  await expect(heading(page)).toHaveText("SafeU+2066?");
  await expect(card(page, "Content")).toContainText('"to": "aU+200Bb"');
  await expect(card(page, "Content")).toContainText("Not hidden");
  await expect(page.locator(".removed .text")).toHaveText("-- a comment");
  await expect(page.locator(".added .text")).toHaveText("++ adminU+202E onlyU+000D");
  await expect(card(page, "Diff")).toContainText("after the hunk");
});

test("an approval shows every value of a repeated key", async ({ page, tenant, open }) => {
  const body = '{"title": "Tidy", "requires_approval": true, "input": {"do": "drop the table", "do": "nothing"}}';
  const task = await tenant.call<Schema<"Task">>("POST", "/tasks", body);
  await open(`#/approvals/${task.approval_id ?? ""}`);
  await expect(card(page, "Original")).toContainText("drop the table");
});

test("a message says that its body is sealed", async ({ page, tenant, open }) => {
  await tenant.agent("fixer", { topics: ["builds"] });
  await tenant.call("POST", "/messages", { topic: "builds", body: "Green again" });
  await open("#/tasks");
  await link(page, /^A message on builds/).click();
  await expect(page.getByText("A sealed message")).toBeVisible();
});

test("numbers keep their digits when shown, kept and edited", async ({ page, tenant, open }) => {
  await tenant.agent("fixer");
  const { id } = await tenant.call<Schema<"Task">>("POST", "/tasks", `{"title": "Big", "input": ${NUMBERS}}`);
  await open(`#/tasks/${id}`);
  await expect(card(page, "Input")).toContainText(
    /"id": 18446744073709551617,\s*"ratio": 1\.0,\s*"tiny": 1e-400,\s*"__proto__": \{\s*"isLosslessNumber": true/,
  );

  await tenant.call(
    "PUT",
    "/schedules/big",
    `{"cron": "@yearly", "agent": "fixer", "input": {"id": 18446744073709551617}}`,
  );
  await open("#/schedules/big");
  await button(page, "Pause").click();
  await expect(button(page, "Resume")).toBeVisible();
  expect(await tenant.text("GET", "/schedules/big")).toContain("18446744073709551617");
  await button(page, "Edit").click();
  await expect(page.getByRole("dialog").getByLabel("Input")).toHaveValue(/18446744073709551617/);
  await submit(page, "Save", { Input: '{"id": 18446744073709551619}' });
  await expect(card(page, "Input")).toContainText("18446744073709551619");
});
