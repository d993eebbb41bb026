import { createServer, request } from "node:http";
import { expect, heading, link, pasteToken, test } from "./support/fixtures";
import { listen } from "./support/server";
import { Tenant } from "./support/tenant";

const blankSite = () =>
  listen(createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<title>Site</title>")));

test("a page on an allowed origin can call the API, and one on another cannot", async ({ page, ownServer, guard }) => {
  const [allowed, other] = [await blankSite(), await blankSite()];
  const server = await ownServer("--cors-origins", allowed);
  guard.origins.push(allowed, other);
  guard.errors.push(/blocked by CORS policy|net::ERR_FAILED/);
  const createFrom = async (origin: string) => {
    await page.goto(origin);
    return page.evaluate(
      async ({ url, token }) => {
        const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
        const reply = fetch(`${url}/api/v1/tasks`, {
          method: "POST",
          headers,
          body: JSON.stringify({ title: location.origin }),
        });
        return reply.then(({ status }) => status, String);
      },
      { url: server.url, token: server.token("default") },
    );
  };
  expect(await createFrom(allowed)).toBe(201);
  expect(await createFrom(other)).toContain("Failed to fetch");
  expect(await new Tenant(server, "default", server.token("default")).call("GET", "/tasks")).toMatchObject({
    items: [{ title: allowed }],
  });
});

test("the page and a log reconnect by themselves after a restart", async ({ page, ownServer, guard }) => {
  guard.errors.push(/net::ERR_|status of 503/);
  const server = await ownServer();
  const tenant = new Tenant(server, "default", server.token("default"));
  await tenant.agent("fixer", { lease_seconds: 600 });
  const { id } = await tenant.task({ agent: "fixer", title: "Long work" });
  const worker = await tenant.claim("fixer");
  await worker.log({ text: "before\n" });
  await page.goto(`${server.url}/#/tasks/${id}`);
  await pasteToken(page, tenant.token);
  const connection = page.getByRole("status", { name: "Connection" });
  await expect(connection).toHaveText("Live");
  await expect(page.locator(".line .text")).toHaveText(["before"]);

  await server.stop();
  await expect(connection).toHaveText("Reconnecting");
  await server.start();
  await worker.log({ text: "after\n" });
  await worker.complete({ outcome: "succeeded" });
  await expect(connection).toHaveText("Live");
  await expect(page.locator(".line .text")).toHaveText(["before", "after"]);
  await expect(page.locator(".page-title")).toContainText("Succeeded");
});

test("a hidden tab lets go of its stream, and catches up when it is shown", async ({ page, tenant, open }) => {
  await open("#/tasks");
  await expect(page.getByRole("status", { name: "Connection" })).toHaveText("Live");
  const setHidden = (value: boolean) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await Promise.all([
    page.waitForEvent("requestfailed", (sent) => sent.url().includes("/events/stream")),
    setHidden(true),
  ]);
  await tenant.task({ title: "Made meanwhile" });
  await Promise.all([page.waitForRequest(/events\/stream/), setHidden(false)]);
  await expect(link(page, /^Made meanwhile/)).toBeVisible();
});

test("it works under a path prefix", async ({ page, tenant, guard }) => {
  const proxy = await listen(
    createServer((incoming, outgoing) => {
      const { url = "", method, headers } = incoming;
      if (!url.startsWith("/fencepost/")) return void outgoing.writeHead(404).end();
      const upstream = request(tenant.server.url + url.slice("/fencepost".length), { method, headers }, (reply) => {
        reply.pipe(outgoing.writeHead(reply.statusCode ?? 502, reply.headers));
      });
      incoming.pipe(upstream).on("error", () => outgoing.destroy());
      outgoing.on("close", () => upstream.destroy());
    }),
  );
  guard.origins = [proxy];
  const { id } = await tenant.task({ title: "Behind a proxy" });
  await page.goto(`${proxy}/fencepost/#/tasks/${id}`);
  await pasteToken(page, tenant.token);
  await expect(heading(page)).toHaveText("Behind a proxy");
});
