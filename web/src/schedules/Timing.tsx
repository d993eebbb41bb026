import type { Schema } from "../api/client";
import { dateTime, seconds } from "../lib/format";

export function Timing({ of: { cron, timezone, every_seconds, at } }: { of: Schema<"Schedule"> }) {
  if (cron)
    return (
      <>
        <code>{cron}</code> <span class="muted">{timezone ?? "UTC"}</span>
      </>
    );
  return <>{at ? `Once, ${dateTime(at)}` : `Every ${seconds(every_seconds ?? 0, 4)}`}</>;
}
