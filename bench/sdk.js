// Lifecycles through the TypeScript SDK, timed as `fencepost bench` times its own: node sdk.js SECONDS BATCH
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, Worker } from "../sdk/typescript/dist/index.js";

const AT_ONCE = 64;
const [seconds, batch] = process.argv.slice(2).map(Number);
const client = new Client();
await client.putAgent("bench");
let created = 0;
let handled = 0;
const worker = new Worker({ concurrency: AT_ONCE * batch }).agent("bench", () => void handled++);

async function produce() {
  const task = () => ({ title: "Benchmark", agent: "bench", input: { data: randomBytes(506).toString("hex") } });
  const tasks = Array.from({ length: batch }, task);
  while (performance.now() < started + seconds * 1000) {
    await (batch === 1 ? client.createTask(tasks[0]) : client.createTasks(tasks));
    created += batch;
  }
}

const working = worker.run();
const started = performance.now();
await Promise.all(Array.from({ length: AT_ONCE }, produce));
while (handled < created || (await client.request("GET", "/stats")).counts.succeeded < created) await sleep(5);
console.log(JSON.stringify({ lifecycles_per_second: (created / (performance.now() - started)) * 1000 }));
worker.stop();
await working;
