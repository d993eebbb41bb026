import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { test as base, expect, type Page } from "@playwright/test";
import { Server } from "./server";
import { Tenant } from "./tenant";

export { expect };

interface Guard {
  /** Console errors that the test provokes. Chromium logs one for each refused request. */
  errors: RegExp[];
  /** Origins besides the server's that the test's own pages are on. */
  origins: string[];
}

interface Fixtures {
  guard: Guard;
  /** A new tenant of the worker's server, which keeps tests apart. */
  tenant: Tenant;
  /** Opens a page of the dashboard, signed in as the tenant's admin or with `token`. */
  open: (hash: string, token?: string) => Promise<void>;
  folder: string;
  /** Starts a server that is this test's alone. */
  ownServer: (...flags: string[]) => Promise<Server>;
}

export const test = base.extend<Fixtures, { server: Server }>({
  server: [
    // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern
    async ({}, use) => {
      const server = new Server(["--egress-allow", "127.0.0.1"]);
      await server.start();
      await use(server);
      await server.dispose();
    },
    { scope: "worker" },
  ],

  /** Fails any test in which a page breaks its content security policy, logs an error or calls another host. */
  guard: [
    async ({ context, server }, use) => {
      const guard: Guard = { errors: [], origins: [server.url] };
      const errors: string[] = [];
      const origins = new Set<string>();
      await context.addInitScript(() => {
        addEventListener("securitypolicyviolation", (event) => console.error(`CSP: ${event.violatedDirective}`));
      });
      context.on(
        "console",
        (message) => message.type() === "error" && errors.push(`${message.text()} ${message.location().url}`),
      );
      context.on("weberror", (error) => errors.push(String(error.error().stack)));
      context.on("request", (request) => origins.add(new URL(request.url()).origin));
      // A build of the dashboard can be tried without building the server again.
      const dist = process.env.DASHBOARD_DIST;
      if (dist)
        await context.route(/\/app\.(js|css)$/, (route) =>
          route.fulfill({ path: join(dist, basename(route.request().url())) }),
        );
      await use(guard);
      expect(errors.filter((error) => !guard.errors.some((expected) => expected.test(error)))).toEqual([]);
      expect([...origins].filter((origin) => !guard.origins.includes(origin))).toEqual([]);
    },
    { auto: true },
  ],

  tenant: async ({ server }, use) => use(await Tenant.create(server)),

  open: async ({ page, tenant }, use) => {
    let current: string | undefined;
    await use(async (hash, token = tenant.token) => {
      if (current && current !== token) {
        await page.getByRole("button", { name: "Sign out" }).click();
        await expect(heading(page)).toHaveText("Sign in to Fencepost");
      }
      await page.goto(`${tenant.server.url}/${hash}`);
      if (current !== token) await pasteToken(page, token);
      current = token;
    });
  },

  // eslint-disable-next-line no-empty-pattern -- as above
  folder: async ({}, use) => {
    const folder = mkdtempSync(join(tmpdir(), "fencepost-web-"));
    await use(folder);
    rmSync(folder, { recursive: true, force: true });
  },

  ownServer: async ({ guard }, use) => {
    const started: Server[] = [];
    await use(async (...flags) => {
      const server = new Server(flags);
      started.push(server);
      await server.start();
      guard.origins.push(server.url);
      return server;
    });
    guard.errors.push(/net::ERR_(CONNECTION|INCOMPLETE|EMPTY)|status of 503/);
    for (const server of started) await server.dispose();
  },
});

export async function pasteToken(page: Page, token: string) {
  await page.getByRole("textbox", { name: "Token", exact: true }).fill(token);
  await page.getByRole("button", { name: "Sign in", exact: true }).click();
  await expect(page.getByRole("link", { name: "Fencepost" })).toBeVisible();
}

export const button = (page: Page, name: string) => page.getByRole("main").getByRole("button", { name, exact: true });
export const link = (page: Page, name: string | RegExp) =>
  page.getByRole("main").getByRole("link", { name, exact: true });
export const card = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const heading = (page: Page) => page.getByRole("heading", { level: 1 });
/** The state beside the page's title. */
export const state = (page: Page) => page.locator(".page-title .state");

/** Fills in the open dialog, and presses its button. */
export async function submit(page: Page, name: string, values: Record<string, string> = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(values)) await dialog.getByLabel(label, { exact: true }).fill(value);
  await dialog.getByRole("button", { name, exact: true }).click();
}

/** Lets the next such request reach the server, and loses its reply. */
export async function loseReply(page: Page, url: string, method = "POST") {
  let isLost = false;
  await page.route(url, async (route) => {
    if (isLost || route.request().method() !== method) return route.fallback();
    isLost = true;
    await route.fetch();
    await route.abort();
  });
}
