// The keeper's thread claims tasks, keeps their leases and sends their outcomes. No handler can hold it up.
import { randomUUID } from "node:crypto";
import { workerData } from "node:worker_threads";

import { Batcher } from "../batches.js";
import { isRefusal, type Problem } from "../errors.js";
import { Http, RETRY_PAUSE_SECONDS, retryPause } from "../http.js";
import { stringify } from "../json.js";
import * as limits from "../limits.js";
import type { FromKeeper, KeeperSettings, ToKeeper } from "../messages.js";
import type { Schema } from "../types.js";
import { Bell, now } from "../waiting.js";
import { HeldLease, type Origin, type Server } from "./lease.js";

/** A claim is never cut off, since its leases could be on their way. So an idle worker takes this long to stop. */
const LONG_POLL_SECONDS = 3;
const CLAIM_TIMEOUT_SECONDS = 30;
/** Handlers that are stopped for a shutdown have this long to end. */
const LAST_SECONDS = 5;

const { port, connection, agents, drainSeconds, carryOn } = workerData as KeeperSettings;
const post = (message: FromKeeper): void => port.postMessage(message);
const warn = (text: string): void => post({ type: "warning", text });
const http = new Http(connection, { warn });
const server: Server = {
  http,
  heartbeats: new Batcher(http, "/batch/heartbeats"),
  completions: new Batcher(http, "/batch/completions"),
  carryOn,
  post,
  warn,
};

const held = new Map<string, HeldLease>();
const jobs = new Set<Promise<void>>();
// The first request to stop drains the worker, and the second stops its handlers.
const draining = new Bell();
const drainEnded = new Bell();
const allEnded = new Bell();
let problem: Problem | undefined;

function spawn(work: Promise<void>): void {
  const job = work.then(() => {
    jobs.delete(job);
    if (jobs.size) return;
    drainEnded.ring();
    allEnded.ring();
  });
  jobs.add(job);
}

async function claimUntilStopped(agent: string, concurrency: number): Promise<void> {
  let free = concurrency;
  const slotFreed = new Bell();
  const freeSlot = (): void => {
    free += 1;
    slotFreed.ring();
  };
  void draining.wait().then(slotFreed.ring);
  while (!draining.hasRung()) {
    if (!free) {
      slotFreed.reset();
      await slotFreed.wait();
      continue;
    }
    const asked = now();
    const { leases, isReplay } = await claim(agent, Math.min(free, limits.BATCH_ITEMS));
    free -= leases.length;
    for (const lease of leases) {
      const kept = new HeldLease(lease, server);
      spawn(
        draining.hasRung()
          ? kept.giveBack("release")
          : work(kept, isReplay ? "replayed claim" : "claim").then(freeSlot),
      );
    }
    // A server that is draining answers at once.
    if (!leases.length) await draining.wait(asked + RETRY_PAUSE_SECONDS - now());
  }
}

/** All tries have one key, so the server repeats the leases of a reply that was lost. */
async function claim(agent: string, max: number): Promise<Schema["Claimed"] & { isReplay: boolean }> {
  const path = `/api/v1/agents/${encodeURIComponent(agent)}/claim`;
  const body = stringify({ max, wait_seconds: LONG_POLL_SECONDS } satisfies Schema["Claim"]);
  const options = { idempotencyKey: randomUUID(), timeoutSeconds: CLAIM_TIMEOUT_SECONDS };
  for (;;) {
    try {
      const reply = await http.send("POST", path, body, options);
      const { leases } = http.parse(reply) as Schema["Claimed"];
      return { leases, isReplay: reply.headers.has("idempotent-replayed") };
    } catch (error) {
      if (isRefusal(error)) {
        const hint = error.detail === "no such agent" ? "; create the agent with `fencepost apply`" : "";
        const detail = `cannot claim for the agent \`${agent}\`: ${error.detail}${hint}`;
        problem ??= { status: error.status, code: error.code, detail, request_id: error.requestId };
        draining.ring();
      }
      if (draining.hasRung()) return { leases: [], isReplay: false };
      await draining.wait(retryPause(error));
    }
  }
}

async function work(kept: HeldLease, origin: Origin): Promise<void> {
  held.set(kept.id, kept);
  await kept.work(origin);
  held.delete(kept.id);
}

async function workOnChild(parent: HeldLease, childId: string): Promise<void> {
  const starting = http.call<Schema["Lease"]>("POST", `/tasks/${childId}/attempts`, {}, { retrySeconds: Infinity });
  // A refusal means that another worker was first. Any other cause shows when the parent looks again.
  const lease = await starting.catch(() => undefined);
  if (lease) {
    const kept = new HeldLease(lease, server);
    await (lease.attempt.agent === parent.lease.attempt.agent ? work(kept, "child") : kept.giveBack("release"));
  }
  post({ type: "child_ended", attempt: parent.id });
}

port.on("message", (message: ToKeeper) => {
  if (message.type === "stop") {
    (draining.hasRung() ? drainEnded : draining).ring();
    return;
  }
  const kept = held.get(message.attempt);
  if (message.type !== "child") kept?.receive(message);
  else if (kept) spawn(workOnChild(kept, message.childId));
});

for (const { name, concurrency } of agents) spawn(claimUntilStopped(name, concurrency));
await draining.wait();
warn(`stopping; tasks left to finish: ${held.size}`);
await drainEnded.wait(drainSeconds);
for (const kept of held.values()) kept.stop("shutdown", "the worker is stopping");
await allEnded.wait(LAST_SECONDS);
post({ type: "exit", problem });
