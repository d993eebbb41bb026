import { useRef } from "preact/hooks";
import type { Schema } from "../api/client";
import { useNow } from "../lib/clock";
import { actor, compact, cost, seconds } from "../lib/format";
import { asText } from "../lib/json";
import { withQuery } from "../lib/location";
import { Card } from "../ui/layout";
import { State, toneOf } from "../ui/State";
import { Elapsed, Meter, Time } from "../ui/values";

type Attempt = Schema<"Attempt">;

function Lease({ attempt }: { attempt: Attempt }) {
  const now = useNow();
  const left = (at: string) => Math.max(0, (Date.parse(at) - now) / 1000);
  const lease = left(attempt.lease_expires_at);
  // The attempt does not say how long its lease is, so the bar is full at the most that was seen.
  const longest = useRef(1);
  longest.current = Math.max(longest.current, lease);
  return (
    <div class="lease">
      <span role="timer">
        {lease ? (
          <>
            Lease ends in <strong>{seconds(Math.ceil(lease))}</strong>
          </>
        ) : (
          "The lease has run out"
        )}
      </span>
      <Meter label="Lease left" share={lease / longest.current} tone={lease < longest.current / 3 ? "warn" : "busy"} />
      <span class="muted">Times out in {seconds(left(attempt.timeout_at))}</span>
    </div>
  );
}

function usageOf({ usage }: Attempt): string {
  const tokens = (usage.input_tokens ?? 0) + (usage.output_tokens ?? 0);
  return (
    (tokens ? ` · ${compact(tokens)} tokens` : "") + (usage.cost_micros ? ` · cost ${cost(usage.cost_micros)}` : "")
  );
}

export function Attempts({ attempts, chosen }: { attempts: Attempt[]; chosen: Attempt }) {
  return (
    <Card title="Attempts">
      <ol class="timeline">
        {attempts.map((attempt) => (
          <li key={attempt.id} class={toneOf(attempt.state)}>
            <div class="row">
              <a href={withQuery({ attempt: String(attempt.number) })} aria-current={attempt.id === chosen.id}>
                Attempt {attempt.number}
              </a>
              <State of={attempt.state} pill />
              <span class="muted">
                {actor(attempt.worker)} · <Time at={attempt.started_at} /> ·{" "}
                <Elapsed from={attempt.started_at} to={attempt.finished_at} />
                {usageOf(attempt)}
              </span>
            </div>
            {attempt.reason && <div class="reason muted">{attempt.reason}</div>}
            {attempt.state === "active" && (
              <>
                <Lease attempt={attempt} />
                {attempt.progress != null && <div class="reason mono">{asText(attempt.progress).slice(0, 500)}</div>}
              </>
            )}
          </li>
        ))}
      </ol>
    </Card>
  );
}
