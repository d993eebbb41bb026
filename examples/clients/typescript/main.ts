// Gives an agent a task, works it under a lease, and prints the finished task.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import createClient from "openapi-fetch";
import type { components, paths } from "./schema.js";

type Lease = components["schemas"]["Lease"];
type Problem = components["schemas"]["Problem"];

const agent = "typescript-counter";
const token = process.env.FENCEPOST_TOKEN;
assert(token, "Set FENCEPOST_TOKEN");

const client = createClient<paths>({
  baseUrl: process.env.FENCEPOST_URL ?? "http://127.0.0.1:7420",
  headers: { Authorization: `Bearer ${token}` },
});

class Refused extends Error {
  constructor(readonly problem: Problem) {
    super(`${String(problem.status)} ${problem.code}: ${problem.detail}`);
  }
}

async function ok<T>(call: Promise<{ data?: T; error?: Problem }>): Promise<T> {
  const { data, error } = await call;
  if (error) throw new Refused(error);
  assert(data !== undefined, "The reply has no body");
  return data;
}

async function nextLease(): Promise<Lease> {
  const params = { path: { name: agent } };
  for (;;) {
    const { leases } = await ok(client.POST("/api/v1/agents/{name}/claim", { params, body: { wait_seconds: 30 } }));
    if (leases[0]) return leases[0];
  }
}

async function work({ task, attempt, fence }: Lease): Promise<void> {
  const params = { path: { id: attempt.id } };
  try {
    // Long work repeats this about every third of the lease's `lease_seconds`.
    await ok(client.POST("/api/v1/attempts/{id}/heartbeat", { params, body: { fence, progress: "counting" } }));
    const result = { words: String(task.input).match(/\S+/g)?.length ?? 0 };
    await ok(client.POST("/api/v1/attempts/{id}/complete", { params, body: { fence, outcome: "succeeded", result } }));
  } catch (error) {
    if (!(error instanceof Refused && error.problem.code === "attempt_stale")) throw error;
    // The task is no longer this worker's: stop, and report no outcome.
    console.error(`${attempt.id} is stale: ${String(error.problem.reason)}`);
    if (error.problem.reason === "cancelled") {
      // Until then, or until its lease runs out, the attempt keeps its slot and blocks a retry.
      await ok(client.POST("/api/v1/attempts/{id}/release", { params, body: { fence } }));
    }
  }
}

await ok(client.PUT("/api/v1/agents/{name}", { params: { path: { name: agent } }, body: { lease_seconds: 30 } }));

// If a reply is lost, send the request again under the same key. It makes no second task.
const request = {
  params: { header: { "Idempotency-Key": randomUUID() } },
  body: { title: "Count the words", agent, input: "good fences make good neighbours" },
};
const { id } = await ok(client.POST("/api/v1/tasks", request));
const again = await ok(client.POST("/api/v1/tasks", request));
assert.equal(again.id, id);

// Someone cancels the task while the worker holds it, so the first fence goes stale.
const params = { path: { id } };
const lease = await nextLease();
await ok(client.POST("/api/v1/tasks/{id}/cancel", { params, body: { reason: "To show a stale fence" } }));
await work(lease);

await ok(client.POST("/api/v1/tasks/{id}/retry", { params }));
await work(await nextLease());

const { state, result } = await ok(client.GET("/api/v1/tasks/{id}", { params }));
console.log(JSON.stringify({ id, state, result }));
