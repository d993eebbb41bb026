import { failCheck, fix, push, setUpFixing } from "./support/fixing";
import { card, expect, heading, link, test } from "./support/fixtures";
import { DIFF } from "./support/scene";

test("a repository, a pull request and the trends show runs, rounds, cost, approvals and time to green", async ({
  page,
  tenant,
  open,
}) => {
  await setUpFixing(tenant);
  const work = [
    ["acme/shop", 7, "reject", "approve"],
    ["acme/shop", 12, "approve"],
    ["acme/api", 7, "approve"],
  ] as const;
  for (const [repository, number, ...verdicts] of work) {
    await failCheck(tenant, number, repository);
    for (const verdict of verdicts) {
      await fix(tenant, DIFF);
      await tenant.decide(verdict);
    }
    await push(tenant);
  }
  const cells = (row: number) => page.locator("tbody tr").nth(row).getByRole("cell");
  const time = /^\d+m?s$/;

  await open("#/repositories");
  await expect(cells(1)).toHaveText(["acme/shop", "2", "0", "3", "67% of 3", time, "1.02", /./]);
  await link(page, "acme/shop").click();
  await expect(page.locator("tbody .row-link")).toHaveText(["#12", "#7"]);
  await link(page, "#7").click();
  await expect(page.locator(".tile")).toHaveText(["Runs1", "Rounds2", "Cost0.68", "Fixes approved50% of 2", /green\d/]);
  await link(page, /^Fix the failing check/).click();
  await link(page, "acme/shop#7").click();
  await expect(heading(page)).toHaveText("acme/shop#7");

  await open("#/trends");
  await expect(card(page, "Spend")).toContainText("1.36 in 30 days");
  await expect(card(page, "Outcomes")).toContainText("7 tasks finished");
  await expect(card(page, "Fixes approved")).toContainText("75% of 4");
  await expect(cells(0)).toHaveText(["fixer", "75% of 4", time, "1.36"]);
  await link(page, "Week").click();
  await link(page, "Repository").click();
  await expect(card(page, "Spend").locator(".legend")).toHaveText(/acme\/shop.*acme\/api/);
  await link(page, "acme/api").click();
  await expect(card(page, "Spend")).toContainText("0.34 in 26 weeks");
  await expect(card(page, "Time to green").getByRole("img")).toHaveAccessibleName(/peak of [1-9]/);
});
