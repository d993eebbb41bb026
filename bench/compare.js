// Runs Fencepost and its peers in turn on one Postgres, and prints medians and ratios.
// node compare.js [--rounds 3] [--seconds 10] [CASE…]
import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";

import { CASES } from "./cases.js";
import { median, Postgres, sql } from "./rig.js";

/** @typedef {(name: string, figure?: string) => number} Figures NaN for a case that was not run */

/** @type {[title: string, value: (of: Figures) => number, target: "≥" | "≤", bound: number][]} */
const TARGETS = [
  ["default / the faster peer", (of) => of("default") / Math.max(of("pg-boss"), of("graphile-worker")), "≥", 2],
  ["idle start / graphile-worker's", (of) => of("default", "start_ms") / of("graphile-worker", "start_ms"), "≤", 1],
  ["50 tenants / default", (of) => of("tenants") / of("default"), "≥", 0.75],
  ["idempotency keys / default", (of) => of("keys") / of("default"), "≥", 0.75],
  ["batches of 32 / pg-boss", (of) => of("batch") / of("pg-boss"), "≥", 4],
  ["TypeScript's batches / pg-boss", (of) => of("typescript-batch") / of("pg-boss"), "≥", 4],
  ["Python's batches / pg-boss", (of) => of("python-batch") / of("pg-boss"), "≥", 4],
  ["steps / DBOS's", (of) => of("runs") / of("dbos"), "≥", 3],
  ["steps / default", (of) => of("runs") / of("default"), "≥", 0.5],
  ["open snapshot / default", (of) => of("snapshot") / of("default"), "≥", 0.85],
  ["grown / a tenth: throughput", (of) => of("grown") / of("tenth"), "≥", 0.9],
  ["grown / a tenth: list time", (of) => of("grown", "list_ms") / of("tenth", "list_ms"), "≤", 1.2],
  ["grown / a tenth: overview time", (of) => of("grown", "overview_ms") / of("tenth", "overview_ms"), "≤", 1.2],
  ["quiet p99: fan-out / idle", (of) => of("fan-out", "busy_p99_ms") / of("fan-out", "idle_p99_ms"), "≤", 3],
  ["quiet p99: flooded / idle", (of) => of("flood", "flooded_p99_ms") / of("flood", "idle_p99_ms"), "≤", 3],
  ["MB in the default run", (of) => of("default", "mb"), "≤", 60],
  ["MB with the largest requests", (of) => Math.max(...["webhooks", "batches", "log"].map((kind) => of(`large-${kind}`, "mb"))), "≤", 256],
  ["MB with 5,000 long polls", (of) => of("polls", "mb"), "≤", 200],
  ["connections that they hold", (of) => of("polls", "busy_connections"), "≤", 0],
  ["webhooks / default", (of) => of("webhooks") / of("default"), "≥", 1],
  ["between steps / idle start", (of) => of("steps", "step_ms") / of("steps", "start_ms"), "≤", 3],
  ["for_each: 10,000 / 1,000", (of) => of("each-10000", "seconds") / of("each-1000", "seconds"), "≤", 12],
  ["idle CPU: 100,000 asleep / none", (of) => of("sleepers", "cpu_ms") / of("sleepers", "cpu_ms_before"), "≤", 1.25],
];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: "string", default: "3" }, seconds: { type: "string", default: "10" } },
});
const names = positionals.length ? positionals : Object.keys(CASES);
if (!names.every((name) => Object.hasOwn(CASES, name)) || !(Number(values.rounds) >= 1 && Number(values.seconds) >= 1)) {
  console.error(`usage: node compare.js [--rounds N] [--seconds N] [${Object.keys(CASES).join(" | ")}]…`);
  process.exit(2);
}

/** @type {Record<string, Record<string, number>[]>} */
const runs = Object.fromEntries(names.map((name) => [name, []]));
const postgres = await Postgres.start();
try {
  const [{ server_version: version }] = await sql(postgres.url("postgres"), "show server_version");
  console.log(`${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Postgres ${version}`);
  for (let round = 1; round <= Number(values.rounds); round += 1) {
    for (const name of names) {
      const figures = await CASES[name](postgres, String(values.seconds));
      console.error(`round ${round}  ${name}  ${describe(Object.keys(figures), (figure) => figures[figure])}`);
      runs[name].push(figures);
    }
  }
} finally {
  await postgres.owner.stop();
}

/** @type {Figures} */
const of = (name, figure = "rate") => median((runs[name] ?? []).map((run) => run[figure]));
console.log(`\nMedians of ${values.rounds}`);
for (const name of names) {
  console.log(`  ${name.padEnd(17)}${describe(Object.keys(runs[name][0]), (figure) => of(name, figure))}`);
}
console.log("\nTargets");
for (const [title, value, target, bound] of TARGETS.filter(([, value]) => !Number.isNaN(value(of)))) {
  const met = target === "≥" ? value(of) >= bound : value(of) <= bound;
  console.log(`  ${title.padEnd(34)}${value(of).toFixed(2).padStart(7)}  ${target} ${bound}\t${met ? "met" : "MISSED"}`);
}

/**
 * @param {string[]} figures
 * @param {(figure: string) => number} value
 */
function describe(figures, value) {
  return figures.map((figure) => `${figure} ${Number(value(figure).toFixed(2))}`).join(", ");
}
