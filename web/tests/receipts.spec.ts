import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Schema } from "../src/api/client";
import { button, card, expect, test } from "./support/fixtures";

const tampered = (receipt: Schema<"Receipt">) => ({
  ...receipt,
  payload: btoa(atob(receipt.payload).replace("succeeded", "cancelled")),
});

test("a receipt is verified in the browser, and a changed one is not", async ({ page, tenant, open, folder }) => {
  await tenant.agent("builder");
  const run = await tenant.begin("build", { steps: { each: { kind: "task", agent: "builder", for_each: [1, 2] } } });
  const [first, second] = [await tenant.claim("builder"), await tenant.claim("builder")];
  for (const worker of [first, second]) await worker.complete({ outcome: "succeeded" });
  const receiptOf = ({ task }: typeof first) => tenant.call<Schema<"Receipt">>("GET", `/tasks/${task.id}/receipt`);
  const receipt = await receiptOf(first);

  await open(`#/tasks/${first.task.id}?view=receipt`);
  await expect(card(page, "Receipt")).toContainText("Verified in this browser");
  for (const [json, why] of [
    [tampered(receipt), "has been changed"],
    [await receiptOf(second), "of other work"],
  ] as const) {
    await page.route("**/receipt", (route) => route.fulfill({ json }), { times: 1 });
    await page.reload();
    await expect(page.getByRole("alert")).toContainText(why);
    await expect(card(page, "Receipt")).not.toContainText("Verified");
  }

  await tenant.call("GET", `/runs/${run.id}?wait_seconds=30`);
  const tree = await tenant.shell(`fencepost receipt get ${run.id}`, folder);
  const lines = tree.trim().split("\n");
  const verify = async (content: string | Buffer) => {
    writeFileSync(join(folder, "receipt.json"), content);
    await page.getByLabel("Receipt", { exact: true }).fill("");
    await page.getByLabel("Receipt, from a file").setInputFiles(join(folder, "receipt.json"));
    await expect(page.getByLabel("Receipt", { exact: true })).not.toHaveValue("");
    await button(page, "Verify").click();
  };
  await open("#/verify");
  await verify(`\ufeff${tree.replaceAll("\n", "\r\n")}`);
  await expect(card(page, "Result")).toContainText(/Verified.*The 2 receipts that it commits to verify too/);
  await verify(JSON.stringify(receipt, null, 2));
  await expect(card(page, "Result")).toContainText(first.task.id);
  const refused = [
    [JSON.stringify(tampered(receipt)), "has been changed"],
    [lines.slice(0, 2).join("\n"), "1 missing"],
    [lines.slice(1).join("\n"), "does not belong"],
    [Buffer.from(tree, "utf16le"), "UTF-16"],
    ["{}", "no receipt"],
  ] as const;
  for (const [content, why] of refused) {
    await verify(content);
    await expect(page.getByRole("alert")).toContainText(why);
    await expect(card(page, "Result")).toHaveCount(0);
  }
  await page.getByLabel("Keys", { exact: true }).fill('{"keys": [{"kid": "other"}]}');
  await verify(tree);
  await expect(page.getByRole("alert")).toContainText("not signed with any of these keys");
});
