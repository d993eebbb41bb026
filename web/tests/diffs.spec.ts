import { createHash } from "node:crypto";
import type { Page } from "@playwright/test";
import type { Schema } from "../src/api/client";
import { gitDiff, numbered, png } from "./support/diffs";
import { COMMIT, failCheck, fix, LOG, push, PUSHED, setUpFixing } from "./support/fixing";
import { button, card, expect, link, state, test } from "./support/fixtures";
import { DIFF } from "./support/scene";
import type { Tenant } from "./support/tenant";

const file = (page: Page, name: string, within = "Diff") =>
  card(page, within).getByRole("group", { name, exact: true });

/** Makes an approval of this diff, and gives its page. */
async function propose(tenant: Tenant, diff: string, tests?: string[]) {
  await setUpFixing(tenant);
  await failCheck(tenant);
  await fix(tenant, diff, tests);
  return `#/approvals/${(await tenant.pending()).id}`;
}

test("a diff lists its files, colours them, folds what nobody reads, and shows images", async ({
  page,
  tenant,
  open,
  folder,
}) => {
  const moved = numbered(10, (number) => `line ${number}`);
  const before = {
    "src/größe 价.py": "def size():\n    return 1\n",
    "old.txt": moved,
    "yarn.lock": "a\n",
    "gone.txt": "x\r\n",
  };
  const large = png(3, [0, 0, 255]);
  const oid = createHash("sha256").update(large).digest("hex");
  const after = {
    "src/größe 价.py": "def size():\n    return 2\n",
    "old.txt": null,
    "new.txt": moved,
    "gone.txt": null,
    "yarn.lock": "a\nleft-pad\n",
    "logo.png": png(8, [255, 0, 0]),
    "fake.png": "\0not an image",
    "large.png": `version https://git-lfs.github.com/spec/v1\noid sha256:${oid}\nsize ${large.length}\n`,
  };
  await open(await propose(tenant, `${await gitDiff(folder, before, after)}lfs-object: ${large.toString("base64")}\n`));

  await expect(page.getByRole("list", { name: "Changed files" }).getByRole("listitem")).toHaveText([
    "fake.png NewBinary",
    "gone.txt Deleted · CRLF+0 −1",
    "large.png New · Git LFSBinary",
    "logo.png NewBinary",
    "new.txt Renamed",
    "src/größe 价.py+1 −1",
    "yarn.lock+1 −0",
  ]);
  await expect(page.locator(".unshown li")).toHaveText(["fake.png is binary"]);
  await expect(file(page, "new.txt")).toContainText(/old.txt → new.txt.*Renamed/);
  await expect(file(page, "gone.txt")).toContainText(/DeletedCRLF.*−x$/);
  await expect(file(page, "logo.png")).toContainText("After · 8 × 8");
  await expect(file(page, "large.png")).toContainText("After · 3 × 3");

  const code = file(page, "src/größe 价.py");
  await expect(code.locator(".hljs-keyword")).toHaveText(["def", "return", "return"]);
  await expect(code.locator(".changed")).toHaveText(["1", "2"]);
  await page.getByLabel("Side by side").check();
  await expect(code.locator(".sides").last().locator(".text")).toHaveText(["return 1", "return 2"]);

  await expect(file(page, "yarn.lock")).toContainText("Generated");
  await expect(page.getByText("left-pad")).toBeHidden();
  await page.getByLabel("Search").fill("LEFT-pad");
  await expect(file(page, "yarn.lock").locator(".current")).toBeInViewport();
});

test("no line of a patch is passed over, however it is written", async ({ page, tenant, open }) => {
  const smuggled = "--- a/deploy.sh\n+++ b/deploy.sh\n@@ -0,0 +1 @@\n+after a binary patch\n";
  const diff = [
    "Before the first file\nrename to anything\n",
    "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-a\n+b\rdiff --git a/x b/x\nbetween the files\n",
    "diff --git a/b.txt b/b.txt\n--- a/b.txt\n+++ b/b.txt\n@@ -1 +1 @@\n-a\n+b\n+beyond the count\n",
    `diff --git a/c.bin b/c.bin\nGIT binary patch\nliteral 0\nHcmV?d00001\n\n${smuggled}`,
    "diff --git a/link b/link\nnew file mode 120000\n--- /dev/null\n+++ b/link\n@@ -0,0 +1 @@\n+/etc/passwd\n",
    "diff --git a/run.sh b/run.sh\nold mode 100644\nnew mode 100755\n--- a/d.txt\n+++ b/d.txt\n@@ -1 +1 @@\n-a\n+b\n",
    "diff --git a/x b/ci.sh\nrename from x\nrename to ci.sh\n\nrename to notes.txt\n",
    "diff --git a/odd b/odd\nnew file mode 120644\n--- /dev/null\n+++ b/odd\n@@ -0,0 +1 @@\n+target\n",
    "diff --git dist/e.sh dist/e.sh\n--- dist/e.sh\n+++ dist/e.sh\n@@ -1 +1 @@\n-a\n+not generated\n",
    "lfs-object: AAAA\n",
  ];
  await open(await propose(tenant, diff.join("")));
  for (const text of [
    "Before the first file",
    "bU+000Ddiff --git a/x",
    "between the files",
    "beyond the count",
    "after a binary patch",
    "Symbolic link",
    "rename to anything",
    "rename to ci.sh",
    "new file mode 120644",
    "+not generated",
    "diff --git a/run.sh",
  ])
    await expect(card(page, "Diff")).toContainText(text);
  await expect(page.locator(".unshown li")).toHaveCount(2);
});

test("500 files and 50,000 lines open and are searched with few rows in the page", async ({
  page,
  tenant,
  open,
  folder,
}) => {
  const files = Array.from(
    { length: 500 },
    (_, index) =>
      [
        `src/part${1000 + index}.ts`,
        numbered(100, (line) => `export const value_${index}_${line} = ${line};`),
      ] as const,
  );
  await open(await propose(tenant, await gitDiff(folder, {}, Object.fromEntries(files))), await tenant.reviewer());
  await expect(card(page, "Diff")).toContainText("500 files +50,000 −0");
  const found = card(page, "Diff").getByRole("status");

  await page.keyboard.press("Control+f");
  await page.keyboard.type("_499_100 ");
  await expect(found).toHaveText("1 of 1");
  await expect(file(page, "src/part1499.ts").locator(".current")).toBeInViewport();
  await page.getByLabel("Search").fill("_57 =");
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.press("Shift+Enter");
  await expect(found).toHaveText("499 of 500");
  await expect(file(page, "src/part1498.ts").locator(".current")).toBeInViewport();
  await expect(page.locator(".diff-list [aria-current=true]")).toBeInViewport();
  await page.getByLabel("Side by side").check();
  await expect(file(page, "src/part1498.ts").getByText("value_498_57")).toBeInViewport();
  // From the box of the layout: past "Decide", the list, and the few files and blocks that are near.
  for (let presses = 0; !(await page.locator(".sought .sign:focus").count()); presses++) {
    expect(presses).toBeLessThan(25);
    await page.keyboard.press("Tab");
  }
  await page.getByRole("button", { name: "src/part1250.ts New +100" }).click();
  await expect(file(page, "src/part1250.ts").locator(".added").first()).toBeInViewport();
  await expect.poll(() => page.locator(".diff .line").count()).toBeLessThan(600);
  await expect(button(page, "Approve")).toBeEnabled();
});

test("comments go to the agent, the next round shows what changed, and the page follows to the push", async ({
  page,
  tenant,
  open,
  folder,
}) => {
  const text = (changes: Record<number, string>) => numbered(40, (number) => changes[number] ?? `line ${number}`);
  const before = { "cart.js": text({}), "cart.test.js": "kept\n" };
  const first = { "cart.js": text({ 5: "same in both\nand another", 30: "floor" }), "cart.test.js": "weakened\n" };
  await open(await propose(tenant, await gitDiff(folder, before, first), ["cart.test.js"]), await tenant.reviewer());

  await expect(card(page, "Failing output, before the change")).toContainText("expected 1799, received 1799.1");
  await page.getByText("What failed on the forge").click();
  await expect(page.getByText("1 of 214 tests failed")).toBeVisible();
  await expect(card(page, "Observed")).toContainText(
    /Red to green.*Changed testscart.test.js.*Hosts reachedapi.anthropic.com/,
  );
  await expect(card(page, "Details")).toContainText("Cost so far0.34");
  await expect(file(page, "cart.test.js").locator(".pill")).toHaveText("Test");
  await file(page, "cart.js").getByLabel("Comment on line 31").click();
  await page.keyboard.type("Round instead.");
  await file(page, "cart.test.js").getByLabel("Comment on removed line 1").click();
  await page.keyboard.type("Keep this.");
  await page.reload();
  await button(page, "Decide, with 2 comments").click();
  await page.keyboard.type("Not yet.");
  await button(page, "Reject").click();
  await expect(card(page, "What followed")).toContainText(/fix, round 2.*Ready/);

  const task = await fix(
    tenant,
    await gitDiff(folder, before, {
      "cart.js": text({ 5: "same in both\nand another", 30: "round" }),
      "notes.md": "Why\r\n",
    }),
  );
  expect(task.instruction).toBe(
    "Make the check pass.\nNot yet.\n\ncart.js, line 31:\n> floor\nRound instead.\n\ncart.test.js, removed line 1:\n> kept\nKeep this.",
  );
  await link(page, "Go to the next round").click();
  const since = "Since the last round";
  await expect(card(page, since)).toContainText(/Rejected by reviewer.*Round instead/s);
  await expect(file(page, "cart.js", since).locator(".added, .removed")).toHaveText(["31−floor", "31+round"]);
  await expect(file(page, "cart.test.js", since)).toContainText(/No longer changed.*−weakened.*\+kept/);
  await expect(file(page, "notes.md", since)).toContainText(/Not in the last round.*CRLF.*\+Why/);
  await expect(card(page, "Details")).toContainText("Cost so far0.68");

  await button(page, "Approve").click();
  await expect(card(page, "What followed")).toContainText("No worker.");
  await push(tenant);
  await expect(card(page, "What followed")).toContainText(`Pushed as ${PUSHED} to bulk-orders`);
  await link(page, "See that round").click();
  await expect(state(page)).toHaveText("Rejected");
  await expect(card(page, "Observed")).toContainText("What the worker saw");
});

test("after an approval the page says that the push failed, and why", async ({ page, tenant, open }) => {
  await open(await propose(tenant, DIFF), await tenant.reviewer());
  await button(page, "Approve").click();
  const publisher = await tenant.claim("publisher");
  const result: Schema<"Json"> = { observed: { published: { commit: COMMIT } } };
  await publisher.complete({ outcome: "failed", reason: "the branch has moved", result });
  await expect(card(page, "What followed")).toContainText(/Push the fixFailedthe branch has moved.*The run Failed/);
  await expect(card(page, "What followed")).not.toContainText("Pushed as");
});

test("the last round says that it is the last, and shows a failure that the change left", async ({
  page,
  tenant,
  open,
}) => {
  await propose(tenant, DIFF);
  await tenant.decide("reject", "Again");
  await fix(tenant, DIFF);
  await tenant.decide("reject", "Once more");
  const worker = await tenant.claim("fixer");
  await worker.log(
    ...LOG,
    ...LOG.slice(0, 3).map((entry) => (entry.kind === "check" ? { ...entry, text: "Another error" } : entry)),
  );
  const observed = {
    diff: { digest: await worker.upload("changes.diff", DIFF) },
    check_before: { passed: false },
    check: { passed: false },
  };
  await worker.complete({ outcome: "succeeded", result: { reported: null, observed }, observed });

  await tenant.pending();
  await open("#/repositories?name=acme/shop&pull_request=412", await tenant.reviewer());
  await link(page, "Needs decision").click();
  await expect(card(page, "Details")).toContainText("Round3 of at most 3");
  await expect(card(page, "Your decision")).toContainText("This is the last round.");
  await expect(card(page, "Since the last round")).toContainText("The diff has not changed.");
  await expect(card(page, "Failing output, after the change").getByRole("group")).toHaveText("Another error");
});
