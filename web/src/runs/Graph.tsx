import { useMemo } from "preact/hooks";
import type { Schema } from "../api/client";
import { withQuery } from "../lib/location";
import { State, toneOf } from "../ui/State";
import { layOut, NODE } from "./layout";

type Step = Schema<"RunStep">;

function progress({ kind, items, round }: Step): string {
  if (items) return `${items.done}/${items.total}`;
  return round > 1 ? `round ${round}` : kind;
}

export function Graph({ steps, chosen }: { steps: Record<string, Step>; chosen?: string }) {
  const { nodes, edges, width, height } = useMemo(() => layOut(steps), [steps]);
  return (
    <nav class="card graph" aria-label="Steps">
      <div style={{ width: `${width}px`, height: `${height}px` }}>
        <svg width={width} height={height} aria-hidden="true">
          <path d={edges} />
        </svg>
        {nodes.map(({ id, x, y }) => {
          const step = steps[id];
          return (
            step && (
              <a
                key={id}
                class={`node ${toneOf(step.state)}`}
                href={withQuery({ step: id, view: "" })}
                aria-current={id === chosen}
                style={{ left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` }}
              >
                <strong class="truncate">{id}</strong>
                <span>
                  <State of={step.state} /> <span class="muted">{progress(step)}</span>
                </span>
              </a>
            )
          );
        })}
      </div>
    </nav>
  );
}
