import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { withQuery } from "../lib/location";
import { narrow } from "../lib/screen";
import { useStore } from "../lib/store";
import type { Tone } from "../ui/State";
import { layOut } from "./layout";

export interface Node {
  needs: string[];
  tone: Tone;
  /** The line under its name. */
  caption: ComponentChildren;
}

/** The steps of a workflow or of a run. A click puts the step's name in the URL. */
export function Graph({ steps, chosen }: { steps: Record<string, Node>; chosen?: string }) {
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
                class={`node ${step.tone}`}
                href={withQuery({ step: id, view: "" })}
                aria-current={id === chosen}
                style={{ left: `${x}px`, top: `${y}px`, width: `${node.x}px`, height: `${node.y}px` }}
              >
                <strong class="truncate">{id}</strong>
                <span>{step.caption}</span>
              </a>
            )
          );
        })}
      </div>
    </nav>
  );
}
