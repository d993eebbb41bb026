// One run of a peer, measured as `fencepost bench` measures: node peer.js NAME DATABASE_URL SECONDS
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { Logger, makeWorkerUtils, run } from "graphile-worker";
import pg from "pg";
import PgBoss from "pg-boss";

const PRODUCERS = 64;
const PAYLOAD = { data: randomBytes(507).toString("hex").slice(1) };

/**
 * @typedef {object} Queue
 * @property {() => Promise<unknown>} enqueue
 * @property {string} unfinished SQL for whether any job is still to be recorded as done
 * @property {number} latencySamples
 */

/** @type {Record<string, (connectionString: string, onJob: () => void) => Promise<Queue>>} */
const PEERS = {
  async "pg-boss"(connectionString, onJob) {
    const boss = await new PgBoss({ connectionString, max: 24 }).start();
    await boss.createQueue("bench");
    await boss.work("bench", { batchSize: 5000, pollingIntervalSeconds: 0.5 }, async (jobs) => jobs.forEach(onJob));
    return {
      enqueue: () => boss.send("bench", PAYLOAD),
      unfinished: "select from pgboss.job where name = 'bench' and state < 'completed' limit 1",
      latencySamples: 10,
    };
  },

  async "graphile-worker"(connectionString, onJob) {
    const logger = new Logger(() => () => {});
    const worker = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
    const taskList = { bench: onJob };
    await run({ connectionString, concurrency: 24, maxPoolSize: 25, logger, taskList, preset: { worker } });
    const producer = await makeWorkerUtils({ connectionString, maxPoolSize: 24, logger });
    return {
      enqueue: () => producer.addJob("bench", PAYLOAD),
      unfinished: "select from graphile_worker._private_jobs limit 1",
      latencySamples: 200,
    };
  },
};

const [name, url, seconds] = process.argv.slice(2);
let handled = 0;
let onStart = () => {};
const queue = await PEERS[name](url, () => {
  handled += 1;
  onStart();
});

const latencies = [];
while (latencies.length < queue.latencySamples) {
  await sleep(10);
  /** @type {Promise<number>} */
  const started = new Promise((resolve) => (onStart = () => resolve(performance.now())));
  const sent = performance.now();
  await queue.enqueue();
  latencies.push((await started) - sent);
}
onStart = () => {};
latencies.sort((a, b) => a - b);

const database = new pg.Client(url);
await database.connect();
const began = performance.now();
let created = 0;
handled = 0;
const produce = async () => {
  while (performance.now() < began + 1000 * Number(seconds)) {
    await queue.enqueue();
    created += 1;
  }
};
await Promise.all(Array.from({ length: PRODUCERS }, produce));
while (handled < created || (await database.query(queue.unfinished)).rowCount) {
  await sleep(5);
}
const report = {
  lifecycles_per_second: Math.round((1000 * created) / (performance.now() - began)),
  start_latency_ms: { p50: latencies[Math.ceil(latencies.length / 2) - 1] },
};
process.stdout.write(JSON.stringify(report), () => process.exit(0));
