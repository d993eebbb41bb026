import { Chart, OUTCOMES, roundTime } from "../charts/Chart";
import { compact, cost, count, millis, percent, sum } from "../lib/format";
import { approvedShare, approvedText, greenText } from "../repositories/figures";
import { spenders, type Choice, type Trends } from "./load";
import type { Periods } from "./periods";

const NAMED_SERIES = 5;

export function TrendCharts({ trends, periods, by }: { trends: Trends; periods: Periods; by: Choice["by"] }) {
  const { spend, outcomes, fixes, total } = trends;
  const bars = <T extends { day?: string | null }>(items: T[], values: (own: T[]) => (number | undefined)[]) =>
    periods
      .sort(items, ({ day }) => day)
      .map((own, index) => ({ label: periods.labels[index] ?? "", values: values(own) }));

  const names = spenders(trends).flatMap(([name, micros]) => (micros ? name : []));
  const named = names.slice(0, NAMED_SERIES);
  const series = [
    ...named.map((name, index) => ({ name, tone: `series-${index + 1}` })),
    ...(names.length > named.length ? [{ name: `${names.length - named.length} more`, tone: "idle" }] : []),
  ];
  const layerOf = (name: string) => (named.includes(name) ? named.indexOf(name) : named.length);
  const ended = (own: Trends["outcomes"]) =>
    (["succeeded", "failed", "cancelled"] as const).map((state) => sum(own.map((item) => item[state])));
  return (
    <div class="pair">
      <Chart
        title="Spend"
        headline={[cost(sum(spend.map(({ micros }) => micros))), `in ${periods.name}`]}
        series={series}
        bars={bars(spend, (own) =>
          series.map((_, layer) => sum(own.filter(({ name }) => layerOf(name) === layer).map(({ micros }) => micros))),
        )}
        format={cost}
      />
      <Chart
        title="Outcomes"
        headline={[count(sum(ended(outcomes))), by === "agent" ? "tasks finished" : "runs and tasks finished"]}
        series={OUTCOMES}
        bars={bars(outcomes, ended)}
        format={compact}
      />
      <Chart
        title="Fixes approved"
        headline={[approvedText(total), "decisions"]}
        series={[{ name: "Of the diffs that a person decided on", tone: "good" }]}
        bars={bars(fixes, ([own]) => [own && approvedShare(own)])}
        format={percent}
        ceiling={() => 1}
      />
      <Chart
        title="Time to green"
        headline={[greenText(total), "at the median"]}
        series={[{ name: "From a failed check to its pushed fix, median", tone: "busy" }]}
        bars={bars(fixes, ([own]) => [own?.green_ms ?? undefined])}
        format={millis}
        ceiling={roundTime}
      />
    </div>
  );
}
