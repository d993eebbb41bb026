import type { Schema } from "../src/api/client";
import { button, card, expect, heading, link, loseReply, pasteToken, state, submit, test } from "./support/fixtures";
import { Tenant } from "./support/tenant";

test("a double click does one thing", async ({ page, tenant, open }) => {
  await tenant.agent("fixer");
  await open("#/agents/fixer");
  // The second click comes only once the button has turned into its opposite.
  await button(page, "Pause").click();
  await button(page, "Resume").hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await button(page, "Edit").dblclick();
  await submit(page, "Save", { Description: "Saved once" });
  await expect(page.getByText("Saved fixer.")).toBeVisible();
  expect(await tenant.call("GET", "/agents/fixer")).toMatchObject({ paused: true, version: 3 });
});

test("a create whose reply is lost is sent again, and makes one", async ({ page, tenant, open, guard }) => {
  guard.errors.push(/net::ERR_FAILED/, /status of 412/);
  const count = async (path: string) => (await tenant.call<{ items: unknown[] }>("GET", path)).items.length;
  await open("#/agents");
  await loseReply(page, "**/agents/fixer", "PUT");
  await button(page, "New agent").click();
  await submit(page, "Create", { Name: "fixer" });
  await submit(page, "Try again");
  await expect(heading(page)).toHaveText("fixer");

  await open("#/tokens");
  await loseReply(page, "**/tokens");
  await button(page, "New token").click();
  await submit(page, "Create", { Subject: "build-box" });
  await expect(page.getByRole("alert")).toHaveText("The server cannot be reached.");
  await page.reload();
  await open("#/agents/fixer");
  await button(page, "Pause").click();
  await button(page, "Resume").click();
  await open("#/tokens");
  await button(page, "New token").click();
  await submit(page, "Create");
  await expect(page.getByRole("dialog")).toContainText("Copy the token now");
  expect(await count("/tokens")).toBe(2);

  await tenant.call("PUT", "/schedules/yearly", { cron: "@yearly", agent: "fixer", overlap: "allow" });
  await open("#/schedules/yearly");
  await loseReply(page, "**/trigger");
  await button(page, "Trigger now").click();
  await page.getByRole("button", { name: "Try again" }).click();
  await expect(page.getByText("Fired.")).toBeVisible();
  expect(await count("/tasks")).toBe(1);
  await button(page, "Trigger now").click();
  await expect.poll(() => count("/tasks")).toBe(2);
});

test("a note outlasts a reload, a back and an expired session, and only its writer sees it", async ({
  page,
  server,
  tenant,
  open,
  guard,
}) => {
  guard.errors.push(/status of 401/);
  const { approval_id } = await tenant.task({ title: "Deploy", requires_approval: true });
  const note = page.getByLabel("Note");
  const endSession = async (subject: string) => {
    const { items } = await tenant.call<Schema<"Page_Token">>("GET", "/tokens");
    await tenant.call(
      "DELETE",
      `/tokens/${items.find((token) => token.subject === subject && !token.revoked_at)?.id ?? ""}`,
    );
    await expect(heading(page)).toHaveText("Sign in to Fencepost");
  };
  await open("#/approvals", await tenant.reviewer());
  await link(page, /^Deploy/).click();
  await note.fill("Check the migration");
  await page.reload();
  await expect(note).toHaveValue("Check the migration");
  await page.goBack();
  await link(page, /^Deploy/).click();
  await expect(note).toHaveValue("Check the migration");

  await endSession("reviewer");
  await pasteToken(page, await tenant.person("other", "tasks:read", "approvals:decide"));
  await expect(note).toBeEmpty();
  await endSession("other");
  await pasteToken(page, await tenant.reviewer());
  await expect(note).toHaveValue("Check the migration");

  const { digest } = await tenant.pending();
  await new Tenant(server, tenant.slug, await tenant.person("lead", "approvals:decide")).call(
    "POST",
    `/approvals/${approval_id ?? ""}/decision`,
    { decision: "approve", digest },
  );
  await expect(state(page)).toHaveText("Approved");
  await expect(card(page, "What you had written, and did not send")).toContainText("Check the migration");
  await page.getByRole("button", { name: "Sign out" }).click();
  await submit(page, "Delete them and sign out");
  await expect(heading(page)).toHaveText("Sign in to Fencepost");
  expect(await page.evaluate(() => JSON.stringify(localStorage))).not.toContain("migration");
});

test("a half-filled form outlasts a reload, but for its secrets", async ({ page, tenant, open }) => {
  await open("#/hooks");
  await button(page, "New hook").click();
  await page.getByLabel("Name", { exact: true }).fill("ci");
  await page.getByLabel("Secrets", { exact: true }).fill("never-stored");
  await page.reload();
  await button(page, "New hook").click();
  await expect(page.getByLabel("Name", { exact: true })).toHaveValue("ci");
  expect(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage]))).not.toContain("never-stored");
  await submit(page, "Create");
  await expect(page.getByRole("alert")).toContainText("Enter “Secrets” again");
  await submit(page, "Create", { Secrets: "a-secret" });

  // A draft that is older than someone else's change must not hide that change.
  await button(page, "Edit").click();
  await page.getByLabel("Description").fill("Mine");
  await tenant.call("PUT", "/hooks/ci", { scheme: "github", description: "Theirs" });
  await page.reload();
  await button(page, "Edit").click();
  await expect(page.locator(".changes")).toContainText("is now Theirs. Your edit would replace that.");
  await submit(page, "Discard it");
  await expect(page.getByLabel("Description")).toHaveValue("Theirs");
});

test("a read that fails can be tried again, and so can a decision", async ({ page, tenant, open, guard }) => {
  guard.errors.push(/status of 503/);
  const { id } = await tenant.task({ title: "Deploy", requires_approval: true });
  // With no events and no polls, only the button reads again.
  await page.route("**/events/stream*", () => undefined);
  await page.addInitScript(() => Object.assign(window, { setInterval: () => 0 }));
  await page.route(`**/tasks/${id}`, (route) => route.fulfill({ status: 503 }));
  await open(`#/tasks/${id}`, await tenant.reviewer());
  await expect(page.getByRole("alert")).toContainText("The server answered 503.");
  await page.unroute(`**/tasks/${id}`);
  await button(page, "Try again").click();
  await link(page, "Review it").click();

  await page.route("**/decision", (route) => route.fulfill({ status: 503 }), { times: 1 });
  await button(page, "Approve").click();
  await expect(button(page, "Try again")).toBeVisible();
  await page.getByLabel("Note").fill("Written meanwhile");
  await button(page, "Try again").click();
  await expect(page.locator(".notice.good")).toContainText(/Approved.*Written meanwhile/);
});

test("a create that is tried again does not take an older thing of that name for its own", async ({
  page,
  tenant,
  open,
  guard,
}) => {
  guard.errors.push(/status of (503|412)/);
  const older = await tenant.call<Schema<"Agent">>("PUT", "/agents/fixer", {});
  await page.route("**/agents/fixer", (route) => {
    if (route.request().method() === "GET")
      return route.fulfill({ json: { ...older, created_at: "2020-01-01T00:00:00Z" } });
    return route.fallback();
  });
  await page.route("**/agents/fixer", (route) => route.fulfill({ status: 503 }), { times: 1 });
  await open("#/agents");
  await button(page, "New agent").click();
  await submit(page, "Create", { Name: "fixer" });
  await submit(page, "Try again");
  await expect(page.getByRole("alert")).toContainText("That name is taken");
});
