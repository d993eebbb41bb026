// What is measured. Each case makes one run on a new database, and returns its figures.
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import pg from "pg";

import { filled, retention, stored } from "./growth.js";
import { largeBatches, largeLog, largeWebhooks } from "./memory.js";
import { median, report, sql } from "./rig.js";
import { fanOut, forEach, sleepers, steps } from "./workflows.js";

/** @typedef {(postgres: import("./rig.js").Postgres, seconds: string) => Promise<Record<string, number>>} Case */

/**
 * @param {string} name
 * @returns {Case}
 */
const peer = (name) => (postgres, seconds) =>
  postgres.withDatabase(async (url) => {
    const run = await report(process.execPath, [fileURLToPath(new URL("peer.js", import.meta.url)), name, url, seconds]);
    return { rate: run.lifecycles_per_second, start_ms: run.start_latency_ms.p50 };
  });

/**
 * @param {string[]} flags
 * @returns {Case}
 */
const lifecycles = (...flags) => (postgres, seconds) =>
  postgres.withServer(async (server) => {
    const run = await server.bench(["--seconds", seconds, ...flags]);
    return { rate: run.lifecycles_per_second, start_ms: run.start_latency_ms.p50, mb: await server.peakMegabytes() };
  });

/**
 * @param {string} program
 * @param {string} script
 * @param {number} batch
 * @returns {Case}
 */
const sdk = (program, script, batch) => (postgres, seconds) =>
  postgres.withServer(async (server) => {
    const variables = { FENCEPOST_URL: server.url, FENCEPOST_TOKEN: await server.token("default") };
    const run = await report(program, [fileURLToPath(new URL(script, import.meta.url)), seconds, String(batch)], variables);
    return { rate: run.lifecycles_per_second };
  });

/** @type {Case} */
const snapshot = (postgres) =>
  postgres.withServer(async (server, url) => {
    const holder = new pg.Client(url);
    await holder.connect();
    await holder.query("begin isolation level repeatable read; select count(*) from fencepost.tenants");
    try {
      return { rate: (await server.bench(["--seconds", "30"])).lifecycles_per_second };
    } finally {
      await holder.end();
    }
  });

/** @type {Case} */
const dbos = (postgres, seconds) =>
  postgres.withDatabase(async (url) => {
    const script = fileURLToPath(new URL("peer_dbos.py", import.meta.url));
    return { rate: (await report("python3", [script, url.replace("postgres:", "postgresql:"), seconds])).steps_per_second };
  });

/**
 * Tasks that need approval, from 64 producers. A create answers once its approval is open.
 * @type {Case}
 */
const approvals = (postgres, seconds) =>
  postgres.withServer(async (server, url) => {
    const call = await server.as("default");
    await call("PUT", "/agents/worker", { requires_approval: true });
    const began = performance.now();
    const produce = async () => {
      while (performance.now() < began + 1000 * Number(seconds)) await call("POST", "/tasks", { title: "t", agent: "worker" });
    };
    await Promise.all(Array.from({ length: 64 }, produce));
    const [{ count }] = await sql(url, "select count(*) from fencepost.approvals");
    return { rate: count / ((performance.now() - began) / 1000) };
  });

/** @type {Case} */
const polls = (postgres, seconds) =>
  postgres.withServer(async (server, url) => {
    const busy = async () => {
      await sleep(750 * Number(seconds));
      const samples = [];
      while (samples.length < 9) {
        const activity = "pg_stat_activity where datname = current_database() and application_name = 'fencepost'";
        samples.push((await sql(url, `select from ${activity} and state <> 'idle'`)).length);
      }
      return median(samples);
    };
    const flags = ["--scenario", "idle-polls", "--workers", "5000", "--seconds", seconds];
    const [, connections] = await Promise.all([server.bench(flags), busy()]);
    return { mb: await server.peakMegabytes(), busy_connections: connections };
  });

/** @type {Record<string, Case>} */
export const CASES = {
  default: lifecycles(),
  "pg-boss": peer("pg-boss"),
  "graphile-worker": peer("graphile-worker"),
  separate: lifecycles("--separate-claims"),
  tenants: lifecycles("--tenants", "50"),
  keys: lifecycles("--idempotency-keys"),
  batch: lifecycles("--batch", "32"),
  python: sdk("python3", "sdk.py", 1),
  "python-batch": sdk("python3", "sdk.py", 32),
  typescript: sdk(process.execPath, "sdk.js", 1),
  "typescript-batch": sdk(process.execPath, "sdk.js", 32),
  webhooks: (postgres, seconds) =>
    postgres.withServer(async (server) => ({
      rate: (await server.bench(["--scenario", "webhooks", "--seconds", seconds])).webhooks_per_second,
    })),
  flood: (postgres, seconds) =>
    postgres.withServer(async (server) => {
      const run = await server.bench(["--scenario", "flood", "--seconds", seconds]);
      return { idle_p99_ms: run.idle_latency_ms.p99, flooded_p99_ms: run.flooded_latency_ms.p99 };
    }),
  polls,
  snapshot,
  tenth: filled(20_000),
  grown: filled(200_000),
  retention,
  "task-bytes": stored("lifecycles"),
  "run-bytes": stored("runs"),
  "large-webhooks": largeWebhooks,
  "large-batches": largeBatches,
  "large-log": largeLog,
  runs: (postgres, seconds) =>
    postgres.withServer(async (server) => ({
      rate: (await server.bench(["--scenario", "runs", "--seconds", seconds])).steps_per_second,
    })),
  dbos,
  approvals,
  "fan-out": fanOut,
  steps,
  "each-1000": forEach(1_000),
  "each-10000": forEach(10_000),
  sleepers,
};
