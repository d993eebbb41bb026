import type { Schema } from "../../src/api/client";
import { HOOK_SECRET, type Tenant } from "./tenant";

export const COMMIT = "5d1c9e07b2a4f6381c0de95a7b3f42e8d6a1c0b9";
export const PUSHED = "c41e7a90d35b28f6e1047ab9c2d58f3e60b7a912";
export const SUMMARY =
  "total() returned fractions of a cent whenever a discount did not divide evenly. It now rounds the discount once.";
export const USAGE = { input_tokens: 48_200, output_tokens: 1950, cost_micros: 340_000 };

export const LOG: Schema<"NewLogEntry">[] = [
  { kind: "note", text: "Running the check: npm test" },
  { kind: "check", text: "FAIL test/cart.test.js\n  expected 1799, received 1799.1\n" },
  { kind: "note", text: "The check ended with exit status: 1, after 2.1 s" },
  { kind: "message", text: "The check fails on a fractional total. I will look at how the discount is applied." },
  { kind: "tool_call", text: 'Read {"file_path": "src/cart.js"}' },
  { kind: "tool_result", text: "export function total(lines, discount) {\n  const amount = subtotal(lines);\n}" },
  { kind: "file_change", text: "update src/cart.js" },
  { kind: "stderr", text: "npm warn config production is deprecated\n" },
  { kind: "message", text: SUMMARY },
];

const workspace = {
  repository: "{{ source.repository }}",
  commit: "{{ source.commit }}",
  branch: "{{ source.branch }}",
};
const artifacts = ["{{ steps.fix.output.observed.diff.digest }}"];

/** A failed check goes to `fixer`, a rejection goes round again, and `publisher` pushes what is approved. */
export async function setUpFixing(tenant: Tenant, fixer: Schema<"AgentSpec"> = {}) {
  await tenant.agent("fixer", { lease_seconds: 600, retry_backoff_seconds: 0, ...fixer });
  await tenant.agent("publisher", { description: "Pushes approved diffs", lease_seconds: 600, max_attempts: 1 });
  await tenant.agent("triager", { description: "Labels new issues" });
  await tenant.call("PUT", "/workflows/fix-ci", {
    description: "Fixes a failing check, and pushes the fix once it is approved",
    steps: {
      fix: {
        kind: "task",
        agent: "fixer",
        title: "Fix the rounding in total()",
        instruction: "Make the check pass.{% if previous %}\n{{ previous.review.output.note }}{% endif %}",
        workspace,
      },
      review: {
        kind: "approval",
        needs: ["fix"],
        title: "Push this fix to {{ source.repository }}#{{ source.pull_request }}?",
        content: "{{ steps.fix.output }}",
        workspace,
        artifacts,
        repeat_from: "fix",
        repeat_until: "steps.review.output.decision != 'reject'",
      },
      publish: { kind: "task", agent: "publisher", title: "Push the fix", needs: ["review"], workspace, artifacts },
      changelog: { kind: "set", needs: ["review"], value: "{{ steps.fix.output.reported.message }}" },
      notify: { kind: "set", needs: ["publish", "changelog"], value: "Done" },
    },
  });
  await tenant.call("PUT", "/hooks/ci", {
    description: "Checks and issues from GitHub",
    scheme: "github",
    secrets: [HOOK_SECRET],
    routes: [
      { when: "event == 'issues'", agent: "triager", title: "Triage: {{ body.issue.title }}" },
      {
        when: "source.check == 'failed'",
        workflow: "fix-ci",
        input: { failures: "Job test: 1 of 214 tests failed" },
        title: "Fix the failing check of {{ source.repository }}#{{ source.pull_request }}",
      },
    ],
  });
}

/** GitHub's word that a pull request's check has failed. */
export function failCheck(tenant: Tenant, number = 412, name = "acme/shop") {
  const repository = { full_name: name, id: 1 };
  const side = { sha: COMMIT, repo: { id: 1 } };
  const check = { conclusion: "failure", head_sha: COMMIT, head_branch: "bulk-orders", head_repository: repository };
  return tenant.deliver("ci", "workflow_run", {
    repository,
    workflow_run: { ...check, id: number, pull_requests: [{ number, head: side, base: side }] },
  });
}

/** Does the fixer's next task as a runner would, and gives the task as it was leased. */
export async function fix(tenant: Tenant, diff: string, tests: string[] = []) {
  const worker = await tenant.claim("fixer");
  await worker.log(...LOG);
  const observed = {
    runner: "build-box",
    driver: "claude",
    sandboxed: true,
    network: "confined",
    hosts_reached: ["api.anthropic.com:443"],
    exit_code: 0,
    diff: { digest: await worker.upload("changes.diff", diff), files_changed: diff.split("diff --git").length - 1 },
    check_before: { command: "npm test", exit_code: 1, passed: false },
    check: { command: "npm test", exit_code: 0, passed: true },
    verdict: "red_to_green",
    flagged: { tests },
  };
  await worker.complete({
    outcome: "succeeded",
    result: { reported: { message: SUMMARY }, observed },
    observed,
    usage: USAGE,
  });
  return worker.task;
}

export async function push(tenant: Tenant) {
  const worker = await tenant.claim("publisher");
  await worker.fenced("pushes", { commit: PUSHED });
  const observed = { driver: "publish", published: { branch: "bulk-orders", commit: PUSHED, pushed: true } };
  await worker.complete({ outcome: "succeeded", observed });
}
