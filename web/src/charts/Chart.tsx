import { useState } from "preact/hooks";
import { sum } from "../lib/format";
import { Card } from "../ui/layout";

export interface Bar {
  label: string;
  /** One for each series, stacked from the bottom. Undefined says that there was nothing to measure. */
  values: (number | undefined)[];
}

interface Props {
  title: string;
  /** The figure for the whole period, and what it is. */
  headline: [string, string];
  series: { name: string; tone: string }[];
  bars: Bar[];
  format: (value: number) => string;
  /** Rounds the tallest bar up to the top of the axis. */
  ceiling?: (peak: number) => number;
}

/** An even number of one or two digits, times a power of ten, so that the middle line is round too. */
function evenCeiling(peak: number): number {
  const unit = 10 ** Math.max(0, Math.floor(Math.log10(peak || 1)) - 1);
  return unit * ([2, 4, 6, 8, 10, 20, 30, 40, 60, 80].find((step) => step * unit >= peak) ?? 100);
}

export function Chart({ title, headline, series, bars, format, ceiling = evenCeiling }: Props) {
  const [at, setAt] = useState<number>();
  const peak = Math.max(0, ...bars.map(({ values }) => sum(values.map((value) => value ?? 0))));
  const top = ceiling(peak);
  const chosen = bars[at ?? -1];

  const onKeyDown = ({ key }: KeyboardEvent) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by) setAt(Math.min(bars.length - 1, Math.max(0, (at ?? bars.length) + by)));
  };
  return (
    <Card
      title={title}
      actions={
        <span class="muted">
          <strong class="figure">{headline[0]}</strong> {headline[1]}
        </span>
      }
    >
      <div class="chart">
        <div class="y-axis" aria-hidden="true">
          {[top, top / 2, 0].map((value) => (
            <span key={value}>{peak > 0 || value === 0 ? format(value) : ""}</span>
          ))}
        </div>
        <div
          class="plot"
          role="img"
          aria-label={`${title}, with a peak of ${format(peak)}. The arrow keys read each bar.`}
          tabIndex={0}
          onKeyDown={onKeyDown}
          onBlur={() => setAt(undefined)}
          onPointerLeave={() => setAt(undefined)}
        >
          {bars.map(({ values }, index) => (
            <div key={index} class={index === at ? "bar chosen" : "bar"} onPointerEnter={() => setAt(index)}>
              {values.map(
                (value, layer) =>
                  value !== undefined &&
                  value > 0 && (
                    <div key={layer} class={series[layer]?.tone} style={{ height: `${(value / top) * 100}%` }} />
                  ),
              )}
            </div>
          ))}
        </div>
        <div class="x-axis" aria-hidden="true">
          {[0, bars.length >> 1, -1].map((index) => (
            <span key={index}>{bars.at(index)?.label}</span>
          ))}
        </div>
      </div>
      <div class="legend" aria-live="polite">
        {series.map(({ name, tone }, layer) => (
          <span key={name} class={`state ${tone}`}>
            {name}{" "}
            {chosen && <strong>{chosen.values[layer] === undefined ? "–" : format(chosen.values[layer])}</strong>}
          </span>
        ))}
        <span class="muted">{chosen?.label}</span>
      </div>
    </Card>
  );
}

const ROUND_SECONDS = [0.1, 0.5, 2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];

/** A `ceiling` for milliseconds. */
export const roundTime = (peak: number) => ROUND_SECONDS.map((s) => s * 1000).find((round) => round >= peak) ?? peak;

export const OUTCOMES = [
  { name: "Succeeded", tone: "good" },
  { name: "Failed", tone: "bad" },
  { name: "Cancelled", tone: "idle" },
];
