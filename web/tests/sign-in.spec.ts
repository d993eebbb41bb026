import { generateKeyPairSync, sign } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import type { Schema } from "../src/api/client";
import { expect, heading, pasteToken, test } from "./support/fixtures";
import { BINARY, ENV, listen, run } from "./support/server";
import type { Tenant } from "./support/tenant";

const SIGNED_OUT = "Sign in to Fencepost";

test("a printed link signs in once, and leaves no code behind", async ({ page, server, guard }) => {
  guard.errors.push(/401.*sign-in\/link/);
  await page.goto(server.link);
  await expect(heading(page)).toHaveText("Overview");
  expect(page.url()).toBe(`${server.url}/#/`);
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(heading(page)).toHaveText(SIGNED_OUT);
  expect(await page.evaluate(() => localStorage.getItem("fencepost.session"))).toBeNull();

  await page.goto(server.link);
  await expect(page.getByRole("alert")).toBeVisible();
  await expect(heading(page)).toHaveText(SIGNED_OUT);
  const { stdout } = await run(BINARY, ["dashboard", "--data-dir", server.dataDir], { env: ENV });
  await page.goto(/http\S+/.exec(stdout)?.[0] ?? "");
  await expect(heading(page)).toHaveText("Overview");
});

test("a pasted token leads to the page that was asked for, in other tabs too, until it is revoked", async ({
  page,
  context,
  tenant,
  guard,
}) => {
  guard.errors.push(/status of 401/);
  const task = await tenant.task({ title: "Linked to" });
  const minted = await tenant.call<Schema<"MintedToken">>("POST", "/tokens", {
    subject: "viewer",
    scopes: ["tasks:read"],
  });
  await page.goto(`${tenant.server.url}/#/tasks/${task.id}`);
  await page.getByRole("textbox", { name: "Token", exact: true }).fill("not-a-token");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toBeVisible();
  await pasteToken(page, minted.token);
  await expect(heading(page)).toHaveText("Linked to");

  const other = await context.newPage();
  await other.goto(page.url());
  await expect(heading(other)).toHaveText("Linked to");
  await tenant.call("DELETE", `/tokens/${minted.id}`);
  await expect(heading(other)).toHaveText(SIGNED_OUT);
  await expect(heading(page)).toHaveText(SIGNED_OUT);
});

test("no script can read what signs a browser in, and signing out ends it for whoever has copied it", async ({
  page,
  context,
  tenant,
  open,
}) => {
  await open("#/tasks");
  const readable = await page.evaluate(() => JSON.stringify([localStorage, sessionStorage, document.cookie]));
  const cookies = await context.cookies();
  expect(cookies).toMatchObject([{ httpOnly: true, sameSite: "Strict" }]);
  for (const secret of [tenant.token, cookies[0]?.value]) expect(readable).not.toContain(secret);

  const headers = {
    Cookie: cookies.map(({ name, value }) => `${name}=${value}`).join(),
    "Fencepost-Session": await page.evaluate(() => localStorage.getItem("fencepost.session") ?? ""),
  };
  const status = async () => (await fetch(`${tenant.server.url}/api/v1/me`, { headers })).status;
  expect(await status()).toBe(200);
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(heading(page)).toHaveText(SIGNED_OUT);
  expect([await status(), await context.cookies()]).toEqual([401, []]);
});

test("a token that is found in local storage is removed", async ({ page, tenant }) => {
  await page.goto(tenant.server.url);
  await page.evaluate((token) => localStorage.setItem("fencepost.session", JSON.stringify({ token })), tenant.token);
  await page.reload();
  await expect(heading(page)).toHaveText(SIGNED_OUT);
  expect(await page.evaluate(() => localStorage.length)).toBe(0);
});

test("an operator is told that they have no tenant", async ({ page, server, open }) => {
  await open("#/tasks", server.token("operator"));
  await expect(page.getByRole("main")).toContainText("An operator belongs to no tenant");
});

/** A real provider that the tenant trusts. Its login page is skipped: whoever comes is `reviewer`. */
async function trustProvider(tenant: Tenant): Promise<string> {
  const http = createServer();
  const issuer = await listen(http);
  const { redirect_uri } = await tenant.call<Schema<"Issuer">>("PUT", "/issuers/company", {
    issuer,
    audience: "dashboard",
    sign_in: { client_id: "dashboard" },
    rules: [{ claims: { sub: "reviewer" }, scopes: ["tasks:read"] }],
  });
  const provider = new Provider(issuer, {
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    clients: [{ client_id: "dashboard", token_endpoint_auth_method: "none", redirect_uris: [redirect_uri ?? ""] }],
    cookies: { keys: ["a-test-key"] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  });
  const grant = new provider.Grant({ accountId: "reviewer", clientId: "dashboard" });
  grant.addOIDCScope("openid profile email");
  const consented = { login: { accountId: "reviewer" }, consent: { grantId: await grant.save() } };
  const serve = provider.callback();
  http.on("request", (request, response) => {
    void (request.url?.startsWith("/interaction/")
      ? provider.interactionFinished(request, response, consented)
      : serve(request, response));
  });
  return issuer;
}

test("the tenant's issuer signs in with PKCE, and leads to the page that was asked for", async ({
  page,
  tenant,
  guard,
}) => {
  guard.origins.push(await trustProvider(tenant));
  const task = await tenant.task({ title: "Linked to" });
  const address = `${tenant.server.url}/#/tasks/${task.id}`;
  await page.goto(address);
  await page.getByLabel("Your tenant").fill(tenant.slug);
  await page.getByRole("button", { name: "Continue with single sign-on" }).click();
  await expect(heading(page)).toHaveText("Linked to");
  await expect(page.getByRole("banner")).toContainText("reviewer");
  expect(page.url()).toBe(address);
});

test("a code from a sign-in that this tab did not start is not exchanged", async ({ page, server }) => {
  await page.goto(`${server.url}/?code=abc&state=unknown`);
  await expect(page.getByRole("alert")).toContainText("not started in this tab");
  expect(page.url()).toBe(`${server.url}/#/`);
});

test("an outside issuer's token is pasted with its tenant", async ({ page, tenant }) => {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const claims = {
    iss: "https://login.example.com",
    aud: "fencepost",
    sub: "omar",
    exp: Math.floor(Date.now() / 1000) + 600,
  };
  await tenant.call("PUT", "/issuers/company", {
    issuer: claims.iss,
    audience: claims.aud,
    public_key_pem: publicKey.export({ type: "spki", format: "pem" }),
    rules: [{ claims: { sub: claims.sub }, scopes: ["tasks:read"] }],
  });
  const signed = [{ alg: "EdDSA" }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  await page.goto(tenant.server.url);
  await page.getByLabel("Tenant", { exact: true }).fill(tenant.slug);
  await pasteToken(page, `${signed}.${sign(null, Buffer.from(signed), privateKey).toString("base64url")}`);
  await expect(page.getByRole("banner")).toContainText("omar");
  await expect(page.getByText("Nothing needs you")).toBeVisible();
});

test("a token that is bound to an agent is told what it does not see", async ({ page, tenant, open }) => {
  await tenant.agent("fixer");
  const { token } = await tenant.call<Schema<"MintedToken">>("POST", "/tokens", {
    subject: "bot",
    scopes: ["tasks:read"],
    agent: "fixer",
  });
  await open("#/runs", token);
  await expect(page.getByRole("main")).toContainText(/only the tasks of fixer.*No access/);
  await expect(page.getByRole("link", { name: /Runs|Repositories/ })).toHaveCount(0);
});
