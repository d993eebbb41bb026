import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Schema } from "../src/api/client";
import { button, card, expect, heading, link, state, submit, test } from "./support/fixtures";
import { BINARY, stop } from "./support/server";
import { HOOK_SECRET } from "./support/tenant";

const REPOSITORY = `
git init -q shop && cd shop
echo 'total=899' > cart.sh
echo '. ./cart.sh; echo "total is $total"; [ $total = 900 ]' > test.sh
git add . && git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm Start
git rev-parse HEAD`;

const RUNNER = `
name = "build-box"
state_dir = "state"
sandbox = "off"
[repositories.shop]
url = "shop"
check = ["sh", "test.sh"]
[agents.fixer]
driver = "command"
repositories = ["shop"]
check = "before_and_after"
command = ["sh", "-c", "echo total=900 > cart.sh; echo Corrected the total."]`;

test("a signed webhook leads through a real runner to an approval, and on to a receipt", async ({
  page,
  tenant,
  open,
  folder,
}) => {
  const commit = (await tenant.shell(REPOSITORY, folder)).trim();
  const workspace = { repository: "shop", commit: "{{ input.commit }}" };
  await tenant.agent("fixer");
  await tenant.call("PUT", "/workflows/fix-ci", {
    steps: {
      fix: { kind: "task", agent: "fixer", workspace },
      review: {
        kind: "approval",
        needs: ["fix"],
        title: "Push this fix?",
        workspace,
        content: "{{ steps.fix.output }}",
        artifacts: ["{{ steps.fix.output.observed.diff.digest }}"],
      },
    },
  });
  const routes = [{ when: "event == 'push'", ignore: true }, { workflow: "fix-ci" }];
  await tenant.call("PUT", "/hooks/ci", { scheme: "github", secrets: [HOOK_SECRET], routes });

  await open("#/hooks/ci", await tenant.person("reviewer", "tasks:read", "config:read", "approvals:decide"));
  await expect(page.getByText("No deliveries yet")).toBeVisible();
  await tenant.deliver("ci", "workflow_run", { commit });
  await link(page, "workflow_run").click();
  await expect(card(page, "Routing")).toContainText(/routes\[0\] did not match.*routes\[1\] took it/);
  await link(page, /^run_/).click();
  await link(page, /^task_/).click();
  await expect(page.getByText("No worker.")).toBeVisible();

  writeFileSync(join(folder, "runner.toml"), RUNNER);
  const runner = spawn(BINARY, ["runner", "--config", "runner.toml"], {
    cwd: folder,
    env: tenant.env,
    stdio: "ignore",
  });
  try {
    await expect(state(page)).toHaveText("Succeeded");
  } finally {
    await stop(runner);
  }
  await link(page, "Log").click();
  await expect(card(page, "Log")).toContainText(/total is 899.*total is 900/);
  await link(page, "Result").click();
  await expect(card(page, "Reported")).toContainText("Corrected the total.");
  await expect(card(page, "Observed")).toContainText(/Red to green.*Failed sh test.sh.*Passed sh test.sh/);

  await page.getByRole("link", { name: /^Approvals/ }).click();
  await link(page, /^Push this fix/).click();
  await expect(card(page, "Diff").locator(".added")).toContainText("+total=900");
  await expect(card(page, "Diff")).toContainText("Matches its digest");
  await expect(card(page, "Failing output, before the change").getByRole("group")).toHaveText("total is 899");
  const approval = await tenant.call<Schema<"Approval">>("GET", `/approvals/${page.url().split("/").pop() ?? ""}`);
  await expect(card(page, "Your decision")).toContainText(approval.digest);
  await page.getByLabel("Note").fill("Looks right");
  await button(page, "Approve").click();
  await expect(page.locator(".notice")).toContainText(/Approved.*reviewer.*Looks right/);

  await link(page, /^run_/).click();
  await expect(state(page)).toHaveText("Succeeded");
  await link(page, "Receipt").click();
  await expect(card(page, "Receipt")).toContainText(/Verified in this browser.*Approved byreviewer/);
  await tenant.shell(await card(page, "Receipt").locator("pre").innerText(), folder);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
  await tenant.shell(`fencepost receipt verify '${await download.path()}'`, folder);
});

test("a run is retried from a step, and keeps what came before", async ({ page, tenant, open }) => {
  await tenant.agent("builder");
  const steps = {
    build: { kind: "task", agent: "builder" },
    ship: { kind: "task", agent: "builder", needs: ["build"], input: "Ship {{ steps.build.output }}" },
  };
  await tenant.call("PUT", "/workflows/release", { steps });
  const { id } = await tenant.call<Schema<"Run">>("POST", "/workflows/release/runs", {});
  const work = async (result: string) => (await tenant.claim("builder")).complete({ outcome: "succeeded", result });
  await open(`#/runs/${id}`);
  await expect(link(page, /^build/)).toContainText("Running");
  await work("build 7");
  await work("first try");
  await expect(state(page)).toHaveText("Succeeded");

  await link(page, /^ship/).click();
  await expect(card(page, "Step input")).toContainText("Ship build 7");
  await expect(card(page, "Step output")).toContainText("first try");
  await button(page, "Retry from here").click();
  await submit(page, "Retry");
  await expect(link(page, /^ship/)).toContainText("Running");
  await expect(link(page, /^build/)).toContainText("Succeeded");
  await work("second try");
  await expect(card(page, "Step output")).toContainText("second try");
});

test("a failed for_each shows the item that failed", async ({ page, tenant, open }) => {
  await tenant.agent("builder", { max_attempts: 1 });
  const each = {
    kind: "task",
    agent: "builder",
    for_each: ["broken", "sound"],
    input: "{{ item }}",
    title: "Build {{ item }}",
  };
  const { id } = await tenant.begin("build", { steps: { each } });
  const workers = [await tenant.claim("builder"), await tenant.claim("builder")];
  for (const worker of workers)
    await worker.complete({ outcome: worker.task.input === "broken" ? "failed" : "succeeded" });
  await open(`#/runs/${id}`);
  await expect(card(page, "Failed item’s input").getByRole("group")).toHaveText("broken");
  await card(page, "Step each").getByRole("link").click();
  await expect(heading(page)).toHaveText("Build broken");
});
