// The cases for workflows. Their load is small enough for this one process to make.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";

import { median, sql } from "./rig.js";

/** @typedef {import("./cases.js").Case} Case */
/** @typedef {(method: string, path: string, body?: unknown) => Promise<any>} Call */

/**
 * An admin's calls, to a tenant with the agent `worker` and this as the workflow `flow`.
 * @param {import("./rig.js").Server} server
 * @param {object} steps
 * @returns {Promise<Call>}
 */
async function connect(server, steps) {
  const call = await server.as("default");
  await call("PUT", "/agents/worker", {});
  await call("PUT", "/workflows/flow", { steps });
  return call;
}

/** @param {any} lease */
const success = (lease) => ({ fence: lease.fence, outcome: "succeeded", result: lease.task.input });

/**
 * Both delays end when a worker that was waiting has its lease. One begins with a create, and the other with the
 * completion of the step before.
 * @type {Case}
 */
export const steps = (postgres) =>
  postgres.withServer(async (server) => {
    const chain = Array.from({ length: 10 }, (_, n) => [`s${n}`, { kind: "task", agent: "worker", needs: n ? [`s${n - 1}`] : [] }]);
    const call = await connect(server, Object.fromEntries(chain));
    /** @param {() => Promise<unknown>} cause */
    const time = async (cause) => {
      const claim = call("POST", "/agents/worker/claim", { wait_seconds: 30 });
      await sleep(30);
      const [began, caused] = [performance.now(), cause()];
      const [lease] = (await claim).leases;
      const ms = performance.now() - began;
      await caused;
      return { ms, complete: () => call("POST", `/attempts/${lease.attempt.id}/complete`, success(lease)) };
    };
    const [starts, delays] = [/** @type {number[]} */ ([]), /** @type {number[]} */ ([])];
    for (let round = 0; round < 10; round += 1) {
      let last = await time(() => call("POST", "/workflows/flow/runs"));
      for (let step = 1; step < chain.length; step += 1) {
        const lone = await time(() => call("POST", "/tasks", { title: "t", agent: "worker" }));
        await lone.complete();
        last = await time(last.complete);
        starts.push(lone.ms);
        delays.push(last.ms);
      }
      await last.complete();
    }
    return { start_ms: median(starts), step_ms: median(delays) };
  });

/**
 * A task for each item, a hundred at once, from the start of the run to its end.
 * @param {number} count
 * @returns {Case}
 */
export const forEach = (count) => (postgres) =>
  postgres.withServer(async (server) => {
    const each = { kind: "task", agent: "worker", for_each: "input", max_parallel: 100, input: "{{ item }}" };
    const [call, input, began] = [await connect(server, { each }), [...Array(count).keys()], performance.now()];
    const run = await call("POST", "/workflows/flow/runs", { input });
    for (let done = 0; done < count; ) {
      const { leases } = await call("POST", "/agents/worker/claim", { max: 50, wait_seconds: 30 });
      const items = leases.map((/** @type {any} */ lease) => ({ attempt_id: lease.attempt.id, ...success(lease) }));
      await call("POST", "/batch/completions", { items });
      done += items.length;
    }
    const ended = await call("GET", `/runs/${run.id}?wait_seconds=60`);
    if (String(ended.steps.each.output) !== String(input)) throw new Error("the run's output is wrong");
    return { seconds: (performance.now() - began) / 1000 };
  });

/**
 * What an idle server costs, before and after 100,000 runs have gone to sleep.
 * @type {Case}
 */
export const sleepers = (postgres, seconds) =>
  postgres.withServer(async (server, url) => {
    const call = await connect(server, { nap: { kind: "sleep", seconds: 86_400 } });
    const idle = async () => {
      await sql(url, "vacuum analyze");
      // Until the passes have caught up with the events, and Postgres has reported its counts.
      await sleep(20_000);
      const count = async () => {
        const [{ rows }] = await sql(url, "select tup_returned as rows from pg_stat_database where datname = current_database()");
        const backends = await sql(url, "select pid from pg_stat_activity where datname = current_database() and application_name = 'fencepost'");
        return { rows: Number(rows), cpu: await server.cpuMilliseconds(backends.map((backend) => backend.pid)) };
      };
      const [before, , after] = [await count(), await sleep(1000 * Number(seconds)), await count()];
      return [after.rows - before.rows, after.cpu - before.cpu].map((total) => total / Number(seconds));
    };
    const [rows_before, cpu_ms_before] = await idle();
    const began = performance.now();
    const start = async () => {
      for (let run = 0; run < 12_500; run += 1) await call("POST", "/workflows/flow/runs");
    };
    await Promise.all(Array.from({ length: 8 }, start));
    const rate = 100_000 / ((performance.now() - began) / 1000);
    const [rows, cpu_ms] = await idle();
    return { rate, rows_before, rows, cpu_ms_before, cpu_ms };
  });

/**
 * A quiet tenant's creates, claims and completions, first alone and then while another tenant's run makes 10,000 calls.
 * @type {Case}
 */
export const fanOut = (postgres, seconds) =>
  postgres.withServer(
    async (server) => {
      const listener = new Worker(new URL("listener.js", import.meta.url));
      const [{ port }] = await once(listener, "message");
      listener.unref();
      const each = { kind: "http", url: `http://127.0.0.1:${port}/`, for_each: "input", max_parallel: 100 };
      const [loud, operator] = [await connect(server, { each }), await server.as("operator")];
      await operator("POST", "/tenants", { slug: "quiet" });
      const quiet = server.withToken((await operator("POST", "/tenants/quiet/tokens", { subject: "bench", scopes: ["admin"] })).token);
      await quiet("PUT", "/agents/worker", {});

      /** @param {() => boolean} goesOn */
      const p99 = async (goesOn) => {
        /** @type {number[]} */
        const times = [];
        /** @type {(path: string, body: unknown) => Promise<any>} */
        const timed = async (path, body) => {
          const began = performance.now();
          const reply = await quiet("POST", path, body);
          times.push(performance.now() - began);
          return reply;
        };
        while (goesOn()) {
          await timed("/tasks", { title: "t", agent: "worker" });
          const [lease] = (await timed("/agents/worker/claim", {})).leases;
          await timed(`/attempts/${lease.attempt.id}/complete`, success(lease));
          await sleep(10);
        }
        return times.sort((a, b) => a - b)[Math.floor(0.99 * times.length)];
      };
      /** @param {number} ms */
      const during = (ms) => {
        const until = performance.now() + ms;
        return () => performance.now() < until;
      };
      await p99(during(1000));
      const idle_p99_ms = await p99(during(1000 * Number(seconds)));
      const began = performance.now();
      let run = await loud("POST", "/workflows/flow/runs", { input: [...Array(10_000).keys()] });
      const watch = async () => {
        while (!run.finished_at) run = await loud("GET", `/runs/${run.id}?wait_seconds=60`);
      };
      const [busy_p99_ms] = await Promise.all([p99(() => !run.finished_at), watch()]);
      if (run.state !== "succeeded") throw new Error(`the fan-out failed: ${run.reason}`);
      return { idle_p99_ms, busy_p99_ms, seconds: (performance.now() - began) / 1000 };
    },
    ["--egress-allow", "127.0.0.1"],
  );
