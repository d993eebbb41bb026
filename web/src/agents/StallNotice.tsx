import { words } from "../lib/format";
import { Notice } from "../ui/layout";
import { Time } from "../ui/values";
import type { Queue } from "./queue";
import type { Stall } from "./stall";

function Explanation({ queue, stall: { state, detail } }: { queue: Queue; stall: Stall }) {
  if (detail) {
    return (
      <>
        {detail.replace(/\.?$/, ".")}{" "}
        {state === "runner_busy" && (
          <>
            To run more at once, raise the runner’s <code>concurrency</code> setting and restart it.{" "}
          </>
        )}
        <a href="#/runners">See the runners</a>
      </>
    );
  }
  return (
    <>
      {queue.worker_seen_at ? (
        <>
          A worker last asked for work <Time at={queue.worker_seen_at} />.
        </>
      ) : (
        "Nobody has ever asked for work."
      )}{" "}
      {state === "no_worker" ? (
        <>
          Start one with <code>fencepost runner --agent {queue.agent} -- COMMAND</code>
        </>
      ) : (
        <>
          Not every runner can be seen from here, so there may be none, or one whose <code>concurrency</code> is used
          up.
        </>
      )}
    </>
  );
}

export function StallNotice({ queue, stall }: { queue: Queue; stall: Stall }) {
  return (
    <Notice tone="warn">
      <strong>{words(stall.state)}.</strong> <Explanation queue={queue} stall={stall} />
    </Notice>
  );
}
