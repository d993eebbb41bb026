import { api, type Schema } from "../api/client";
import { useLoad } from "../api/queries";
import { Chart, OUTCOMES, roundTime } from "../charts/Chart";
import { compact, cost, count, millis } from "../lib/format";
import { Await } from "../ui/layout";

const DAY_MS = 86_400_000;
const DAY: Intl.DateTimeFormatOptions = { month: "short", day: "numeric", timeZone: "UTC" };
const TIME: Intl.DateTimeFormatOptions = { hour: "2-digit", minute: "2-digit" };

export function WorkCharts({ stats: { series, step_seconds, counts, waits } }: { stats: Schema<"Stats"> }) {
  const severalDays = series.length * step_seconds > 2 * 86_400;
  const labels = new Intl.DateTimeFormat(
    undefined,
    step_seconds >= 86_400 ? DAY : { ...TIME, weekday: severalDays ? "short" : undefined },
  );
  const bars = (pick: (step: Schema<"StatsStep">) => number[]) =>
    series.map((step) => ({ label: labels.format(new Date(step.at)), values: pick(step) }));
  return (
    <>
      <Chart
        title="Throughput"
        headline={[count(counts.succeeded + counts.failed + counts.cancelled), "tasks finished"]}
        series={OUTCOMES}
        bars={bars((step) => [step.counts.succeeded, step.counts.failed, step.counts.cancelled])}
        format={compact}
      />
      <Chart
        title="Failures"
        headline={[
          count(counts.attempts_failed + counts.attempts_expired),
          `of ${count(counts.attempts_started)} attempts`,
        ]}
        series={[
          { name: "Failed", tone: "bad" },
          { name: "Lease ran out", tone: "warn" },
        ]}
        bars={bars((step) => [step.counts.attempts_failed, step.counts.attempts_expired])}
        format={compact}
      />
      <Chart
        title="Waiting time"
        headline={[waits.p95_ms == null ? "–" : millis(waits.p95_ms), "at the 95th percentile"]}
        series={[{ name: "From due to started, 95th percentile", tone: "busy" }]}
        bars={bars((step) => [step.waits.p95_ms ?? 0])}
        format={millis}
        ceiling={roundTime}
      />
    </>
  );
}

/** Usage is summed by UTC day, so this chart keeps to 30 days whatever the period. */
export function SpendChart() {
  const loaded = useLoad("spend", (signal) => api.get("/usage", { query: { group_by: ["day"] }, signal }), {
    events: ["task.", "attempt."],
  });
  return (
    <Await for={loaded}>
      {({ from, to, items, total }) => {
        const tokens = (used: Schema<"UsageSums">) => used.input_tokens + used.output_tokens;
        // Agents that are billed by subscription report tokens and no cost.
        const inTokens = total.cost_micros === 0 && tokens(total) > 0;
        const amount = (used?: Schema<"UsageSums">) => (used ? (inTokens ? tokens(used) : used.cost_micros) : 0);
        const format = inTokens ? compact : cost;
        const days = Array.from(
          { length: (Date.parse(to) - Date.parse(from)) / DAY_MS + 1 },
          (_, index) => new Date(Date.parse(from) + index * DAY_MS),
        );
        return (
          <Chart
            title="Spend"
            headline={[format(amount(total)), "in 30 days"]}
            series={[{ name: inTokens ? "Tokens by day" : "Cost by day", tone: "busy" }]}
            bars={days.map((day) => ({
              label: day.toLocaleDateString(undefined, DAY),
              values: [amount(items.find((item) => item.day === day.toISOString().slice(0, 10)))],
            }))}
            format={format}
          />
        );
      }}
    </Await>
  );
}
