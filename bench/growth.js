// The cases for a tenant that has grown: what it stores, and whether its history slows it.
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

import { median, sql } from "./rig.js";

/** @typedef {import("./cases.js").Case} Case */
/** @typedef {import("./rig.js").Server} Server */

const LISTS = [
  "/tasks",
  "/tasks?state=ready",
  "/tasks?state=succeeded",
  "/tasks?agent=fencepost-bench",
  "/tasks?label=team:a&state=succeeded",
  "/tasks?label=team:a&state=failed",
  "/runs",
  "/approvals",
  "/agents?limit=50",
  "/hooks?limit=50",
];
// The dashboard's first page reads these.
const OVERVIEW = [
  "/stats",
  "/tasks?limit=1",
  "/hook-failures",
  "/approvals?state=pending&limit=5",
  "/tasks?state=uncertain&limit=5",
  "/queues?ready=true",
];

/**
 * @param {Server} server
 * @param {string} url
 * @param {number} count
 */
async function fill(server, url, count) {
  const call = await server.as("default");
  const briefly = ["--seconds", "1", "--producers", "2", "--workers", "2"];
  await server.bench([...briefly, "--scenario", "runs"], "default");
  await server.bench(briefly, "default");
  await call("POST", "/tasks", { title: "t", agent: "fencepost-bench", requires_approval: true });
  for (let n = 0; n < count / 100; n += 1) await call("PUT", `/hooks/hook-${n}`, { scheme: "bearer" });
  while (!(await sql(url, "select from fencepost.receipts limit 1")).length) await sleep(250);
  const script = await readFile(new URL("fill.sql", import.meta.url), "utf8");
  await sql(url, script.replaceAll("$COUNT", String(count)));
  await sql(url, "vacuum analyze");
  await sql(url, "checkpoint");
}

/**
 * @param {Server} server
 * @param {string} seconds
 * @returns {Promise<number>}
 */
const rateOf = async (server, seconds) =>
  (await server.bench(["--seconds", seconds, "--keep-queued"], "default")).lifecycles_per_second;

/**
 * @param {number} count
 * @returns {Case}
 */
export const filled = (count) => (postgres, seconds) =>
  postgres.withServer(async (server, url) => {
    await fill(server, url, count);
    const call = await server.as("default");
    /** @param {string[]} paths */
    const time = async (paths) => {
      const times = [];
      while (times.length < 25) {
        const began = performance.now();
        for (const path of paths) await call("GET", path);
        times.push(performance.now() - began);
      }
      return median(times);
    };
    const [list_ms, overview_ms] = [(await time(LISTS)) / LISTS.length, await time(OVERVIEW)];
    const rate = await rateOf(server, seconds);
    const [{ queued }] = await sql(url, "select count(*)::integer as queued from fencepost.queue");
    if (queued < 0.95 * count) throw new Error(`only ${queued} tasks stayed queued`);
    return { rate, list_ms, overview_ms };
  });

/**
 * Lifecycles before a retention is set, while it deletes, and while Postgres vacuums at autovacuum's own pace.
 * @type {Case}
 */
export const retention = (postgres, seconds) =>
  postgres.withServer(async (server, url) => {
    await fill(server, url, 200_000);
    const left = async () =>
      Number((await sql(url, "select count(*) from fencepost.tasks where finished_at < now() - interval '1 day'"))[0].count);
    const rate = await rateOf(server, seconds);
    await (await server.as("operator"))("PUT", "/tenants/default/retention", { tasks_seconds: 86_400 });
    while ((await left()) === 200_000) await sleep(500);
    const [before, began] = [await left(), performance.now()];
    const deleting = await rateOf(server, seconds);
    const after = await left();
    if (!after) throw new Error("the history was gone before the measurement ended");
    const deleted = (before - after) / ((performance.now() - began) / 1000);
    await (await server.as("operator"))("PUT", "/tenants/default/retention", {});
    const vacuum = sql(`${url}&options=${encodeURIComponent("-c vacuum_cost_delay=2")}`, "vacuum");
    const [vacuuming] = await Promise.all([rateOf(server, seconds), vacuum]);
    return { rate, deleting, deleted, vacuuming };
  });

/**
 * The bytes of all tables and indexes for each task or run, once every receipt is signed and dead rows are gone.
 * @param {"lifecycles" | "runs"} scenario
 * @returns {Case}
 */
export const stored = (scenario) => (postgres) =>
  postgres.withServer(async (server, url) => {
    const size = async () => {
      await sql(url, "vacuum full");
      const tables = "pg_tables where schemaname = 'fencepost'";
      return Number((await sql(url, `select sum(pg_total_relation_size('fencepost.' || tablename)) from ${tables}`))[0].sum);
    };
    /** @param {string} table */
    const count = async (table) => Number((await sql(url, `select count(*) from fencepost.${table}`))[0].count);
    const empty = await size();
    await server.bench(["--scenario", scenario, "--seconds", "2"]);
    const [tasks, runs] = [await count("tasks"), await count("runs")];
    while ((await count("receipts")) < tasks + runs) await sleep(250);
    return { bytes: ((await size()) - empty) / (runs || tasks) };
  });
