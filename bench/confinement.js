// What the sandbox adds to an attempt: the same instant agent, with the default settings and with `sandbox = "off"`.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { BINARY, median, Server } from "./rig.js";

const ATTEMPTS = 60;
const COMMITS = 2000;
const SANDBOXES = ["off", "required"];

/**
 * A repository with more history than the runner searches for agents' commits.
 * @param {string} folder
 */
async function makeRepository(folder) {
  await mkdir(folder);
  /** @type {(words: string[], input?: string) => string} */
  const git = (words, input) => execFileSync("git", words, { cwd: folder, input, encoding: "utf8" }).trim();
  /** @param {number} n */
  const commit = (n) => `commit refs/heads/main\ncommitter A <a@example.com> ${n} +0000\ndata 6\nChange\nM 644 inline f${n % 50}\ndata 4\n${1000 + n}\n`;
  git(["init", "--quiet", "--initial-branch=main"]);
  git(["fast-import", "--quiet"], Array.from({ length: COMMITS }, (_, n) => commit(n)).join(""));
  return git(["rev-parse", "main"]);
}

/** @param {string} sandbox */
const runnerFile = (sandbox) => `sandbox = "${sandbox}"
state_dir = "state-${sandbox}"
concurrency = 2
repositories.shop = {url = "shop", check = ["true"]}
agents.bare-${sandbox} = {driver = "command", command = ["true"], secret_env = ["ANTHROPIC_API_KEY"], broker = true}
agents.coding-${sandbox} = {driver = "command", command = ["cp", "f1", "f2"], secret_env = ["ANTHROPIC_API_KEY"], broker = true, repositories = ["shop"]}
`;

const server = await Server.start();
const folder = await mkdtemp(join(tmpdir(), "fencepost-bench-"));
/** @type {import("node:child_process").ChildProcess[]} */
const runners = [];
try {
  const token = await server.token("default");
  const call = server.withToken(token);
  const commit = await makeRepository(join(folder, "shop"));
  for (const sandbox of SANDBOXES) {
    await call("PUT", `/agents/bare-${sandbox}`, {});
    await call("PUT", `/agents/coding-${sandbox}`, {});
    const file = join(folder, `${sandbox}.toml`);
    await writeFile(file, runnerFile(sandbox));
    const env = { PATH: process.env.PATH, HOME: process.env.HOME, FENCEPOST_URL: server.url, FENCEPOST_TOKEN: token, ANTHROPIC_API_KEY: "invented" };
    runners.push(spawn(BINARY, ["runner", "--config", file], { env, stdio: "ignore" }));
  }

  /**
   * From an attempt's claim to its completion, by the server's clock.
   * @param {string} kind
   * @param {string} sandbox
   */
  const timeAttempt = async (kind, sandbox) => {
    const workspace = kind === "coding" ? { repository: "shop", commit } : undefined;
    let task = await call("POST", "/tasks", { title: "t", agent: `${kind}-${sandbox}`, workspace });
    while (!task.finished_at) {
      if (runners.some((runner) => runner.exitCode !== null)) throw new Error("a runner did not start; see `fencepost doctor`");
      await sleep(100);
      task = await call("GET", `/tasks/${task.id}`);
    }
    const { state, observed, started_at, finished_at } = task.latest_attempt;
    const network = sandbox === "off" ? "open" : "confined";
    if (state !== "succeeded" || observed.network !== network) throw new Error(`an attempt went wrong: ${JSON.stringify(task)}`);
    return Date.parse(finished_at) - Date.parse(started_at);
  };
  for (const kind of ["bare", "coding"]) {
    /** @type {number[][]} */
    const times = [[], []];
    // They take turns, so that a drift in the machine's speed touches both.
    for (let round = 0; round < ATTEMPTS; round += 1) {
      for (const [n, sandbox] of SANDBOXES.entries()) times[n].push(await timeAttempt(kind, sandbox));
    }
    const [open, confined] = times.map(median);
    console.log(`${kind}: ${open} ms without the sandbox, ${confined} ms with it, so it adds ${confined - open} ms`);
  }
} finally {
  await Promise.all(runners.map((runner) => runner.kill() && once(runner, "exit")));
  await server.stop();
  await rm(folder, { recursive: true });
}
