import type { Schema } from "../../src/api/client";
import { HOOK_SECRET, type Tenant } from "./tenant";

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

const SUMMARY =
  "total() returned fractions of a cent whenever a discount did not divide evenly. It now rounds the discount once.";
const WORKSPACE = {
  repository: "acme/shop",
  commit: "5d1c9e07b2a4f6381c0de95a7b3f42e8d6a1c0b9",
  branch: "bulk-orders",
};
const USAGE = { input_tokens: 48_200, output_tokens: 1950, cost_micros: 340_000 };

const TRANSCRIPT: Schema<"NewLogEntry">[] = [
  { kind: "note", text: "Running the check: npm test" },
  { kind: "check", text: "FAIL test/cart.test.js\n  expected 1799, received 1799.1\n" },
  { kind: "message", text: "The check fails on a fractional total. I will look at how the discount is applied." },
  { kind: "tool_call", text: 'Read {"file_path": "src/cart.js"}' },
  { kind: "tool_result", text: "export function total(lines, discount) {\n  const amount = subtotal(lines);\n}" },
  { kind: "file_change", text: "update src/cart.js" },
  { kind: "stderr", text: "npm warn config production is deprecated\n" },
  { kind: "message", text: SUMMARY },
];

async function configure(tenant: Tenant, receiver: string) {
  const daily = { window_seconds: 86_400 };
  await tenant.agent("fixer", {
    description: "Fixes failing checks",
    instruction: "Make the check pass with the smallest change.",
    lease_seconds: 600,
    retry_backoff_seconds: 0,
    budgets: [{ ...daily, cost_micros: 50_000_000, attempts: 400 }],
  });
  await tenant.agent("deployer", { description: "Rolls out releases", requires_approval: true });
  await tenant.agent("migrator", { description: "Runs data migrations", lease_seconds: 1, on_expiry: "hold" });
  await tenant.agent("triager", { description: "Labels new issues" });
  await tenant.call("PUT", "/budgets", { budgets: [{ ...daily, cost_micros: 200_000_000, tokens: 20_000_000 }] });
  await tenant.call("PUT", "/workflows/fix-ci", {
    steps: {
      fix: {
        kind: "task",
        agent: "fixer",
        title: "Fix the rounding in total()",
        workspace: WORKSPACE,
        input: "{{ input }}",
      },
      changelog: { kind: "set", needs: ["fix"], value: "{{ steps.fix.output.reported.message }}" },
      review: {
        kind: "approval",
        needs: ["fix"],
        title: "Push this fix to acme/shop#412?",
        content: "{{ steps.fix.output }}",
        workspace: WORKSPACE,
        artifacts: ["{{ steps.fix.output.observed.diff.digest }}"],
      },
      publish: { kind: "task", agent: "deployer", needs: ["review", "changelog"] },
      notify: { kind: "set", needs: ["fix", "publish"], value: "Done" },
    },
  });
  await tenant.call("PUT", "/hooks/ci", {
    description: "Checks and issues from GitHub",
    scheme: "github",
    secrets: [HOOK_SECRET],
    routes: [
      { when: "event == 'issues'", agent: "triager", title: "Triage: {{ body.issue.title }}" },
      {
        match: { fields: { conclusion: "failure" } },
        workflow: "fix-ci",
        title: "Fix the failing check of acme/shop#412",
      },
    ],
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

/** A webhook's run, whose fix succeeds at the second attempt and then waits for a person. */
async function fixCi(tenant: Tenant) {
  const delivery = await tenant.deliver("ci", "workflow_run", { conclusion: "failure", name: "CI", pull_request: 412 });
  await (
    await tenant.claim("fixer")
  ).complete({ outcome: "failed", reason: "The check failed: expected 1799, received 1800", usage: USAGE });
  const fix = await tenant.claim("fixer");
  await fix.log(...TRANSCRIPT);
  const observed = {
    runner: "build-box",
    driver: "claude",
    sandboxed: true,
    exit_code: 0,
    diff: { digest: await fix.upload("changes.diff", DIFF), files_changed: 1 },
    check_before: { command: "npm test", exit_code: 1, passed: false },
    check: { command: "npm test", exit_code: 0, passed: true },
  };
  await fix.complete({
    outcome: "succeeded",
    result: { reported: { message: SUMMARY }, observed },
    observed,
    usage: USAGE,
  });

  const runId = delivery.run_id ?? "";
  let run: Schema<"Run"> | undefined;
  while (!run?.steps?.review?.approval_id)
    run = await tenant.call<Schema<"Run">>("GET", `/runs/${runId}?wait_seconds=10&after_version=${run?.version ?? 0}`);
  return { delivery: delivery.delivery_id, run: runId, fixed: fix.task.id, approval: run.steps.review.approval_id };
}

/** Gives a tenant something of everything, and lists every page that shows it. `receiver` takes its webhooks. */
export async function stage(tenant: Tenant, receiver: string): Promise<Record<string, string>> {
  await configure(tenant, receiver);
  await tenant.task({ agent: "migrator", title: "Backfill order totals" });
  await tenant.claim("migrator");
  const { delivery, run, fixed, approval } = await fixCi(tenant);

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
  await tenant.task({ agent: "fixer", title: "Fix the flaky search test", labels: { repo: "shop", team: "search" } });
  const active = await tenant.claim("fixer");
  await active.log(...TRANSCRIPT.slice(0, 6));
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
    "task-transcript": `#/tasks/${fixed}?view=transcript`,
    "task-receipt": `#/tasks/${fixed}?view=receipt`,
    approvals: "#/approvals",
    "approval-diff": `#/approvals/${approval}`,
    "approval-task": `#/approvals/${deploy.approval_id ?? ""}`,
    "approval-question": `#/approvals/${question.id}`,
    runs: "#/runs",
    run: `#/runs/${run}?step=fix`,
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
    audit: "#/audit",
  };
}
