import { useMemo } from "preact/hooks";
import type { Schema } from "../api/client";
import { withQuery } from "../lib/location";
import { Store, useStore } from "../lib/store";
import { State, toneOf } from "../ui/State";
import { layOut } from "./layout";

type Step = Schema<"RunStep">;

const phone = matchMedia("(max-width: 600px)");
const narrow = new Store(phone.matches);
phone.addEventListener("change", ({ matches }) => narrow.set(matches));

function progress({ kind, items, round }: Step): string {
  if (items) return `${items.done}/${items.total}`;
  return round > 1 ? `round ${round}` : kind;
}

export function Graph({ steps, chosen }: { steps: Record<string, Step>; chosen?: string }) {
  const downward = useStore(narrow);
  const { nodes, edges, node, size } = useMemo(() => layOut(steps, downward), [steps, downward]);
  return (
    <nav class="card graph" aria-label="Steps">
      <div style={{ width: `${size.x}px`, height: `${size.y}px` }}>
        <svg width={size.x} height={size.y} aria-hidden="true">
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
                style={{ left: `${x}px`, top: `${y}px`, width: `${node.x}px`, height: `${node.y}px` }}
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
