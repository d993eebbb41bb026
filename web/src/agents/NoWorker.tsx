import { Notice } from "../ui/layout";
import { Time } from "../ui/values";
import type { Queue } from "./queue";

export function NoWorker({ queue }: { queue: Queue }) {
  return (
    <Notice tone="warn">
      <strong>No worker.</strong>{" "}
      {queue.worker_seen_at ? (
        <>
          One last asked for work <Time at={queue.worker_seen_at} />.
        </>
      ) : (
        "None has ever asked for work."
      )}{" "}
      Start one with <code>fencepost runner --agent {queue.agent} -- COMMAND</code>
    </Notice>
  );
}
