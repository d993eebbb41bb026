import { createServer } from "node:http";
import AxeBuilder from "@axe-core/playwright";
import type { Page } from "@playwright/test";
import { button, card, expect, heading, link, test } from "./support/fixtures";
import { stage } from "./support/scene";
import { listen } from "./support/server";

const receiver = await listen(createServer((_, response) => response.end()));

/** Loads a page afresh, and waits for all of it. */
async function visit(page: Page, hash: string) {
  await page.evaluate((to) => {
    location.hash = "#/nowhere";
    return new Promise((done) =>
      addEventListener("hashchange", () => setTimeout(() => done((location.hash = to))), { once: true }),
    );
  }, hash);
  await expect(heading(page)).not.toHaveText("Not found");
  await expect(page.locator("[aria-busy]")).toHaveCount(0);
  await expect(page.getByRole("main")).not.toContainText("could not be shown");
}

async function audit(page: Page, name: string) {
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    // Sending axe's source again would take longer than the analysis.
    const axeSource = (await page.evaluate(() => "axe" in window)) ? ";" : undefined;
    const axe = new AxeBuilder({ page, axeSource }).setLegacyMode().options({ resultTypes: ["violations"] });
    // The theme changes nothing but colours.
    const { violations } = await (
      colorScheme === "dark" ? axe.withRules(["color-contrast", "link-in-text-block"]) : axe
    ).analyze();
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    expect
      .soft(
        serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
        `${name}, ${colorScheme}`,
      )
      .toEqual([]);
  }
}

test("axe finds nothing serious on any page, light or dark", async ({ page, tenant, open }) => {
  const pages = await stage(tenant, receiver);
  await page.goto(tenant.server.url);
  await expect(heading(page)).toHaveText("Sign in to Fencepost");
  await audit(page, "sign-in");

  await open("#/agents");
  await button(page, "New agent").click();
  await audit(page, "a form");
  for (const [name, hash] of Object.entries(pages)) {
    await visit(page, hash);
    await audit(page, name);
  }
});

test("every page fits a phone", async ({ page, tenant, open }) => {
  const pages = await stage(tenant, receiver);
  await page.setViewportSize({ width: 375, height: 700 });
  await open("#/");
  for (const [name, hash] of Object.entries(pages)) {
    await visit(page, hash);
    // Cards clip, so a table that is too wide would not widen the page.
    const edge = await page.evaluate(() =>
      Math.max(
        document.documentElement.scrollWidth,
        ...[...document.querySelectorAll("table")].map((table) => table.getBoundingClientRect().right),
      ),
    );
    expect.soft(edge, name).toBeLessThanOrEqual(375);
  }
  await page.getByRole("button", { name: "Menu" }).click();
  await page.getByRole("link", { name: /^Approvals/ }).click();
  await link(page, /^Which index/).click();
  await audit(page, "an approval on a phone");
});

test("a read-only token sees no way to change anything", async ({ page, tenant, open }) => {
  const { tokens = "", audit = "", ...pages } = await stage(tenant, receiver);
  await open("#/", await tenant.person("viewer", "tasks:read", "config:read"));
  for (const [name, hash] of Object.entries(pages)) {
    await visit(page, hash);
    const controls = await page
      .locator("main button:not([aria-label^=Copy]), main input[type=checkbox]")
      .allTextContents();
    expect
      .soft(
        controls.filter((text) => !["Download", "Test routes"].includes(text)),
        name,
      )
      .toEqual([]);
  }
  await expect(page.getByRole("link", { name: /Tokens|Audit log/ })).toHaveCount(0);
  for (const hash of [tokens, audit]) {
    await visit(page, hash);
    await expect(heading(page)).toHaveText("No access");
  }
});

test("the overview lists what needs a person, and charts the work", async ({ page, tenant, open }) => {
  await stage(tenant, receiver);
  await open("#/");
  const rows = card(page, "Needs a person").getByRole("row");
  await expect(rows.filter({ hasText: "Needs decision" })).toHaveCount(3);
  await expect(rows.filter({ hasText: "Failing" })).toContainText("Hook ci");
  await expect(rows.filter({ hasText: "No worker" })).toContainText("Agent triager");
  await expect(rows.filter({ hasText: "Uncertain" })).toContainText("Backfill order totals");
  await expect(card(page, "Throughput")).toContainText("2 tasks finished");
  await expect(card(page, "Spend")).toContainText("1.02 in 30 days");
});

test("the keyboard moves between pages and rows, and the theme is remembered", async ({ page, tenant, open }) => {
  await tenant.task({ title: "Older" });
  await tenant.task({ title: "Newer" });
  await open("#/");
  await page.keyboard.type("gt");
  await expect(link(page, /^Older/)).toBeVisible();
  await page.keyboard.type("jj\n");
  await expect(heading(page)).toHaveText("Older");
  await page.keyboard.press("?");
  await expect(page.getByRole("dialog")).toContainText("Next row");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toBeHidden();

  await page.getByLabel("Theme").selectOption("dark");
  await page.reload();
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
});
