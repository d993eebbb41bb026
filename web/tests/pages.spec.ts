import { createServer } from "node:http";
import { join } from "node:path";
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

const WIDTHS = { desktop: { width: 1360, height: 900 }, phone: { width: 375, height: 700 } };

async function audit(page: Page, name: string) {
  const { width } = page.viewportSize() ?? WIDTHS.desktop;
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${name}.${width}.${colorScheme}.png`), fullPage: true });
    // The theme changes nothing but colours, and the width does not change those.
    if (colorScheme === "dark" && width === WIDTHS.phone.width) continue;
    // Sending axe's source again would take longer than the analysis.
    const axeSource = (await page.evaluate(() => "axe" in window)) ? ";" : undefined;
    const axe = new AxeBuilder({ page, axeSource }).setLegacyMode().options({ resultTypes: ["violations"] });
    const { violations } = await (
      colorScheme === "dark" ? axe.withRules(["color-contrast", "link-in-text-block"]) : axe
    ).analyze();
    const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
    expect.soft(found, `${name}, ${colorScheme}`).toEqual([]);
  }
  // Cards clip, so a table that is too wide would not widen the page.
  const edge = await page.evaluate(() =>
    Math.max(
      document.documentElement.scrollWidth,
      ...[...document.querySelectorAll("table")].map((table) => table.getBoundingClientRect().right),
    ),
  );
  expect.soft(edge, name).toBeLessThanOrEqual(width);
}

for (const [size, viewport] of Object.entries(WIDTHS)) {
  test(`every page fits a ${size} and passes axe`, async ({ page, server, tenant, open, folder }) => {
    test.slow();
    const pages = await stage(tenant, receiver, folder);
    await page.setViewportSize(viewport);
    await page.goto(server.url);
    await expect(heading(page)).toHaveText("Sign in to Fencepost");
    await audit(page, "sign-in");

    await open("#/agents/fixer", await tenant.person("lead", "admin"));
    await button(page, "Edit").click();
    await audit(page, "form");
    for (const [name, hash] of Object.entries(pages)) {
      await visit(page, hash);
      await audit(page, name);
    }
    await visit(page, pages["approval-diff"] ?? "");
    if (size === "desktop") await card(page, "Diff").getByLabel("Side by side").check();
    await page.getByLabel("Comment on line 4").first().click();
    await page.keyboard.type("Does this hold for a refund too?");
    await card(page, "Diff").getByLabel("Search").fill("percent");
    await audit(page, "approval-review");
    await button(page, "Remove").click();

    if (size === "phone") await page.getByRole("button", { name: "Menu" }).click();
    await open("#/tenants", server.token("operator"));
    for (const [name, hash] of Object.entries({ tenants: "#/tenants", tenant: `#/tenants/${tenant.slug}` })) {
      await visit(page, hash);
      await audit(page, name);
    }
  });
}

test("a read-only token sees no way to change anything", async ({ page, tenant, open, folder }) => {
  const all = Object.entries(await stage(tenant, receiver, folder));
  const isClosed = ([name]: string[]) => /^(tokens|audit|secret|issuer)/.test(name ?? "");
  await open("#/", await tenant.person("viewer", "tasks:read", "config:read"));
  for (const [name, hash] of all.filter((entry) => !isClosed(entry))) {
    await visit(page, hash);
    const controls = await page
      .locator("main :is(.button:not(a, [aria-label^=Copy]), button.sign, td input)")
      .allTextContents();
    expect
      .soft(
        controls.filter((text) => !["Download", "Test routes", "Verify"].includes(text)),
        name,
      )
      .toEqual([]);
  }
  await expect(page.getByRole("link", { name: /Tokens|Audit log|Secrets|Issuers|Tenants/ })).toHaveCount(0);
  for (const [, hash] of all.filter(isClosed)) {
    await visit(page, hash);
    await expect(heading(page)).toHaveText("No access");
  }
});

test("the overview lists what needs a person, and charts the work", async ({ page, tenant, open, folder }) => {
  await stage(tenant, receiver, folder);
  await open("#/");
  const rows = card(page, "Needs a person").getByRole("row");
  await expect(rows.filter({ hasText: "Needs decision" })).toHaveCount(3);
  await expect(rows.filter({ hasText: "Failing" })).toContainText("Hook ci");
  await expect(rows.filter({ hasText: "No worker" })).toContainText("Agent triager");
  await expect(rows.filter({ hasText: "Uncertain" })).toContainText("Backfill order totals");
  await expect(card(page, "Throughput")).toContainText("7 tasks finished");
  await expect(card(page, "Spend")).toContainText("2.04 in 30 days");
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
