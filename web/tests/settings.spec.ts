import type { Schema } from "../src/api/client";
import { button, card, expect, heading, link, state, submit, test } from "./support/fixtures";
import { Tenant } from "./support/tenant";

test("a budget is edited in money, and another person's change is not overwritten", async ({ page, tenant, open }) => {
  const odd = { window_seconds: 100, running_seconds: 50 };
  await tenant.agent("fixer", { description: "Kept", budgets: [odd] });
  await open("#/budgets");
  await card(page, "The whole tenant").getByRole("button", { name: "Edit" }).click();
  await submit(page, "Add a budget");
  await tenant.call("PUT", "/budgets", { budgets: [{ attempts: 9 }] });
  await submit(page, "Save", { Cost: "12.07" });
  await expect(page.locator(".changes")).toContainText("is now attempts 9 for life");
  await submit(page, "Save");
  await expect(card(page, "The whole tenant")).toContainText(/Every day.*0.00 of 12.07/);
  expect(await tenant.call("GET", "/budgets")).toMatchObject({ items: [{ budget: { cost_micros: 12_070_000 } }] });

  await card(page, "Agent fixer").getByRole("button", { name: "Edit" }).click();
  await submit(page, "Save", { Tokens: "5000" });
  await expect(card(page, "Agent fixer")).toContainText("0 of 5K");
  expect(await tenant.call("GET", "/agents/fixer")).toMatchObject({
    description: "Kept",
    budgets: [{ ...odd, tokens: 5000 }],
  });
});

test("a workflow shows its graph and starts a run, and a skill shows each version", async ({ page, tenant, open }) => {
  const steps = {
    greet: { kind: "set", value: "Hello {{ input.name }}" },
    review: { kind: "approval", needs: ["greet"] },
  };
  await tenant.call("PUT", "/workflows/hello", { steps });
  await open("#/workflows");
  await link(page, "hello").click();
  await page
    .getByRole("navigation", { name: "Steps" })
    .getByRole("link", { name: /^review/ })
    .click();
  await expect(card(page, "Step review")).toContainText('"kind": "approval"');
  await button(page, "Start a run").click();
  await submit(page, "Start", { Input: '{"name": "world"}' });
  await link(page, /^greet/).click();
  await expect(card(page, "Step output")).toContainText("Hello world");

  for (const text of ["First words", "Second words"])
    await tenant.call("PUT", "/skills/greet", {
      files: { "SKILL.md": `---\nname: greet\ndescription: Greets.\n---\n${text}\n` },
    });
  await open("#/skills/greet");
  await expect(page.getByText("Second words")).toBeVisible();
  await card(page, "Versions").getByRole("link").filter({ hasNotText: "current" }).click();
  await expect(page.getByText("First words")).toBeVisible();
});

test("memory, a secret and an issuer are made, edited and deleted", async ({ page, tenant, open, guard }) => {
  guard.errors.push(/status of 404.*(secrets|issuers)/);
  await tenant.agent("fixer");
  await open("#/memory?agent=fixer");
  await button(page, "New value").click();
  await submit(page, "Create", { Key: "notes/é", Value: '{"seen": 1}', "Seconds to keep it": "3600" });
  await button(page, "Edit").click();
  await submit(page, "Save", { Value: '{"seen": 2}' });
  await expect(page.getByRole("table")).toContainText('notes/é {"seen":2}');
  expect((await tenant.call<Schema<"Page_MemoryEntry">>("GET", "/memory/fixer")).items[0]?.expires_at).toEqual(
    expect.any(String),
  );
  await button(page, "Delete").click();
  await submit(page, "Delete");
  await expect(page.getByText("Nothing is kept here yet")).toBeVisible();

  const rules = '[{"claims": {"groups": "dev"}, "scopes": ["tasks:read"]}]';
  const things = {
    secret: [{ Value: "invented\n", Hosts: "git.example.com" }, "git.example.com"],
    issuer: [{ Issuer: tenant.server.url, Audience: "fencepost", "Client id": "web", Rules: rules }, "groups: dev"],
  } as const;
  for (const [noun, [values, shown]] of Object.entries(things)) {
    await open(`#/${noun}s`);
    await button(page, `New ${noun}`).click();
    await submit(page, "Create", { Name: "own", ...values });
    await button(page, "Edit").click();
    await submit(page, "Save", { Description: "Edited" });
    await expect(page.locator(".page-title")).toContainText("Edited");
    await expect(page.getByRole("main")).toContainText(shown);
    await button(page, "Delete").click();
    await submit(page, "Delete");
    await expect(page.getByText(`No ${noun}s yet`)).toBeVisible();
  }
});

test("an operator makes a tenant, limits it, mints its first token and deletes it", async ({
  page,
  server,
  tenant,
  open,
  guard,
}) => {
  guard.errors.push(/status of 404.*tenants/);
  const slug = `${tenant.slug}-new`;
  const operator = Tenant.operator(server);
  await open("#/", operator.token);
  await button(page, "New tenant").click();
  await submit(page, "Create", { Slug: slug });
  await card(page, "Limits").getByRole("button", { name: "Edit" }).click();
  await submit(page, "Save", { Requests: "600", "Storage, in GiB": "1.5" });
  await expect(card(page, "Limits")).toContainText(/600 in 1m.*1.5 GiB/);
  await card(page, "Retention").getByRole("button", { name: "Edit" }).click();
  await submit(page, "Save", { "Tasks, in days": "30" });
  await expect(card(page, "Retention")).toContainText("Tasks30d");
  expect(await operator.call("GET", `/tenants/${slug}/retention`)).toMatchObject({ tasks_seconds: 30 * 86_400 });

  await button(page, "New token").click();
  await submit(page, "Create", { Subject: "ops" });
  const token = await page.getByRole("dialog").locator("pre").innerText();
  expect(await new Tenant(server, slug, token).call("GET", "/me")).toMatchObject({ tenant: slug });
  await submit(page, "Done");
  await button(page, "Pause").click();
  await expect(state(page)).toHaveText("Paused");
  await button(page, "Suspend").click();
  await submit(page, "Suspend");
  await expect(state(page)).toHaveText("Suspended");

  await button(page, "Delete").click();
  await submit(page, "Delete", { "Type its slug to confirm": "another" });
  await expect(page.getByRole("alert")).toContainText("That is not");
  await submit(page, "Delete", { "Type its slug to confirm": slug });
  await expect(heading(page)).toHaveText("Tenants");
  await expect(operator.call("GET", `/tenants/${slug}`)).rejects.toThrow("not_found");
});

test("the first-run page says what is not connected, and its commands connect it", async ({
  page,
  tenant,
  open,
  folder,
}) => {
  const step = (title: string) => card(page, "What is connected").getByRole("listitem").filter({ hasText: title });
  await open("#/");
  await expect(step("A forge sends work")).toContainText(/To do.*fencepost init/);
  await page.getByRole("link", { name: "Get started" }).click();
  for (const title of ["An agent takes tasks", "Results are reported", "Spending has a cap"]) {
    const command = await step(title).locator("pre").innerText();
    await tenant.shell(command.replace("https://example.com", tenant.server.url), folder);
    await expect(step(title)).toContainText("Done");
  }
  await tenant.call("PUT", "/hooks/inbox", { scheme: "bearer" });
  await expect(step("A forge sends work")).toContainText("Nothing has come");
  await tenant.shell(await step("A forge sends work").locator("pre").innerText(), folder);
  await expect(step("A forge sends work")).toContainText("Done");
  await expect(step("A runner does the work")).toContainText(
    /Nothing is online for counter.*fencepost runner --agent counter/,
  );
  await tenant.shell(await step("A task has succeeded").locator("pre").innerText(), folder);
  await (await tenant.claim("counter")).complete({ outcome: "succeeded" });
  for (const title of ["A runner does the work", "A task has succeeded"])
    await expect(step(title)).toContainText("Done");
});
