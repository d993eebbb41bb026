import type { Schema } from "../../src/api/client";
import { gitDiff, png } from "./diffs";
import { COMMIT, failCheck, fix, LOG, push, setUpFixing, USAGE } from "./fixing";
import type { Tenant } from "./tenant";

export const DIFF = `diff --git a/src/cart.js b/src/cart.js
index 3f1c2aa..9b7e410 100644
--- a/src/cart.js
+++ b/src/cart.js
@@ -12,7 +12,8 @@ export function subtotal(lines) {
 /** The amount to charge, in cents. */
 export function total(lines, discount) {
   const amount = subtotal(lines);
-  return amount - amount * discount.percent / 100;
+  // Round once, so that the lines add up to what is charged.
+  return amount - Math.round((amount * discount.percent) / 100);
 }
 
 export function isEmpty(lines) {
`;

const cart = (discount: string) => `/** The amount to charge, in cents. */
export function total(lines, discount) {
  const amount = subtotal(lines);
  return amount - ${discount};
}

export const isEmpty = (lines) => lines.length === 0;
`;

const BEFORE = {
  "src/cart.js": cart("amount * discount.percent / 100"),
  "test/cart.test.js": 'test("a discount", () => {\n  expect(total(LINES, { percent: 10 })).toBe(1799);\n});\n',
  "package-lock.json": '{\n  "lockfileVersion": 2\n}\n',
};
const FIRST_ROUND = { "src/cart.js": cart("Math.floor(amount * discount.percent / 100)") };
const SECOND_ROUND = {
  "src/cart.js": cart("Math.round((amount * discount.percent) / 100)"),
  "test/cart.test.js": `${BEFORE["test/cart.test.js"]}\n// Half a cent goes up.\ntest("a tie", () => expect(total(TIE, { percent: 50 })).toBe(2));\n`,
  "package-lock.json": '{\n  "lockfileVersion": 3\n}\n',
  "docs/größe.png": png(48, [67, 83, 217]),
  "test/prices.bin": "\0\x01\x02",
};

async function configure(tenant: Tenant, receiver: string) {
  const daily = { window_seconds: 86_400 };
  await setUpFixing(tenant, {
    description: "Fixes failing checks",
    instruction: "Make the check pass with the smallest change.",
    budgets: [{ ...daily, cost_micros: 50_000_000, attempts: 400 }],
  });
  await tenant.agent("deployer", { description: "Rolls out releases", requires_approval: true });
  await tenant.agent("migrator", { description: "Runs data migrations", lease_seconds: 1, on_expiry: "hold" });

  await tenant.call("PUT", "/budgets", { budgets: [{ ...daily, cost_micros: 200_000_000, tokens: 20_000_000 }] });
  await tenant.call("PUT", "/skills/release", {
    files: {
      "SKILL.md":
        "---\nname: release\ndescription: Tags and ships a release.\n---\nRun scripts/ship.sh, and report the tag.\n",
      "scripts/ship.sh": "#!/bin/sh\nmake ship\n",
    },
  });
  await tenant.call("PUT", "/memory/_tenant/flaky-tests", { value: ["search.test.js"], ttl_seconds: 86_400 });
  await tenant.call("PUT", "/memory/_tenant/last-release", { value: { version: "1.3.2" } });
  await tenant.call("PUT", "/secrets/forge", {
    description: "The bot’s token",
    value: "invented",
    hosts: ["git.example.com"],
  });
  await tenant.call("PUT", "/issuers/company", {
    description: "The company’s login",
    issuer: receiver,
    audience: "fencepost",
    rules: [{ claims: { groups: "reviewers" }, scopes: ["tasks:read", "approvals:decide"] }],
    sign_in: { client_id: "fencepost" },
  });
  await tenant.call("PUT", "/schedules/stale-issues", {
    description: "Looks over stale issues",
    cron: "0 9 1 1,7 *",
    timezone: "Europe/Paris",
    agent: "triager",
  });
  await tenant.call("PUT", "/subscriptions/results", {
    kind: "webhook",
    url: receiver,
    secrets: [`whsec_${btoa("a".repeat(32))}`],
    events: ["task.succeeded", "task.failed"],
  });
  await tenant.call("POST", "/runners/build-box/instances", {
    version: "0.1.0",
    concurrency: 4,
    agents: [{ name: "fixer", driver: "claude" }],
    runtimes: [
      {
        kind: "claude",
        state: "present",
        path: "/usr/bin/claude",
        version: "2.1.358",
        sha256: "9b1e".repeat(16),
        capabilities: [],
        login: "unknown",
      },
      { kind: "codex", state: "unavailable", capabilities: [], login: "unknown" },
    ],
  });
}

/** Two fixes that were pushed, and one that waits for a person in its second round. */
async function fixCi(tenant: Tenant, folder: string) {
  let pushed = "";
  for (const repository of ["acme/api", "acme/shop"]) {
    await failCheck(tenant, 398, repository);
    await fix(tenant, DIFF);
    pushed = await tenant.decide("approve");
    await push(tenant);
  }
  const delivery = await failCheck(tenant);
  const failing = await tenant.claim("fixer");
  await failing.complete({ outcome: "failed", reason: "The check failed: expected 1799, received 1800", usage: USAGE });
  await fix(tenant, await gitDiff(folder, BEFORE, FIRST_ROUND));
  await tenant.decide(
    "reject",
    "src/cart.js, line 4:\n> return amount - Math.floor(…);\nRound to the nearest cent, and test a tie.",
  );
  const fixed = await fix(tenant, await gitDiff(folder, BEFORE, SECOND_ROUND), ["test/cart.test.js"]);
  const approval = await tenant.pending();
  return { delivery: delivery.delivery_id, run: delivery.run_id ?? "", fixed: fixed.id, approval: approval.id, pushed };
}

/** Gives a tenant something of everything, and lists every page that shows it. `receiver` takes its webhooks. */
export async function stage(tenant: Tenant, receiver: string, folder: string): Promise<Record<string, string>> {
  await configure(tenant, receiver);
  await tenant.task({ agent: "migrator", title: "Backfill order totals" });
  await tenant.claim("migrator");
  const { delivery, run, fixed, approval, pushed } = await fixCi(tenant, folder);

  const queued = await tenant.deliver("ci", "issues", { issue: { title: "Checkout hangs on an empty cart" } });
  await tenant.deliver("ci", "issues", { action: "transferred" });
  await tenant.deliver("ci", "star", { action: "created" });
  await tenant.deliver("ci", "push", {}, "another-secret");
  await tenant.call("POST", "/schedules/stale-issues/trigger", {});
  const deploy = await tenant.task({
    agent: "deployer",
    title: "Deploy 1.4.0 to production",
    instruction: "Roll out one region at a time.",
    input: { version: "1.4.0", regions: ["eu", "us"] },
  });

  await tenant.task({ agent: "fixer", title: "Upgrade the payment client" });
  await (
    await tenant.claim("fixer")
  ).complete({ outcome: "failed", retry: false, reason: "The check failed: 3 tests need a network" });
  await tenant.task({
    agent: "fixer",
    title: "Fix the flaky search test",
    instruction: "The search test fails about once in ten runs. Find out why, and fix it.",
    labels: { repo: "shop", team: "search" },
    workspace: { repository: "acme/shop", commit: COMMIT },
  });
  const active = await tenant.claim("fixer");
  await active.log(...LOG.slice(0, 7));
  await tenant.call("POST", `/tasks/${active.task.id}/steering`, { text: "Do not add a retry. Fix the cause." });
  await active.fenced("heartbeat", { progress: "Running the check", usage: USAGE });
  const question = await active.fenced<Schema<"Approval">>("approvals", {
    title: "Which index should the test use?",
    answer_schema: { enum: ["memory", "disk"] },
  });

  return {
    overview: "#/",
    tasks: "#/tasks",
    "task-active": `#/tasks/${active.task.id}`,
    "task-queued": `#/tasks/${queued.task_id ?? ""}`,
    "task-result": `#/tasks/${fixed}`,
    "task-log": `#/tasks/${fixed}?view=log`,
    "task-receipt": `#/tasks/${fixed}?view=receipt`,
    approvals: "#/approvals",
    "approval-diff": `#/approvals/${approval}`,
    "approval-pushed": `#/approvals/${pushed}`,
    "approval-task": `#/approvals/${deploy.approval_id ?? ""}`,
    "approval-question": `#/approvals/${question.id}`,
    runs: "#/runs",
    run: `#/runs/${run}?step=fix`,
    repositories: "#/repositories",
    repository: "#/repositories?name=acme/shop",
    "pull-request": "#/repositories?name=acme/shop&pull_request=412",
    trends: "#/trends",
    "trends-weeks": "#/trends?by=repository&step=week",
    start: "#/start",
    workflows: "#/workflows",
    workflow: "#/workflows/fix-ci",
    skills: "#/skills",
    skill: "#/skills/release",
    memory: "#/memory",
    verify: "#/verify",
    agents: "#/agents",
    agent: "#/agents/fixer",
    runners: "#/runners",
    hooks: "#/hooks",
    hook: "#/hooks/ci",
    "hook-routes": "#/hooks/ci?view=routes",
    "hook-tester": "#/hooks/ci?view=tester",
    delivery: `#/deliveries/${delivery}`,
    schedules: "#/schedules",
    schedule: "#/schedules/stale-issues",
    subscriptions: "#/subscriptions",
    subscription: "#/subscriptions/results",
    budgets: "#/budgets",
    tokens: "#/tokens",
    secrets: "#/secrets",
    secret: "#/secrets/forge",
    issuers: "#/issuers",
    issuer: "#/issuers/company",
    audit: "#/audit",
  };
}
