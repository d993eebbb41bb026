// The processes and databases that the comparison runs on.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { chmod, mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import pg from "pg";

export const BINARY = process.env.FENCEPOST_BINARY ?? fileURLToPath(new URL("../target/release/fencepost", import.meta.url));
// Nothing of the caller's own servers or tokens may reach the ones started here.
const ENVIRONMENT = { PATH: process.env.PATH, FENCEPOST_POSTGRES_BIN: process.env.FENCEPOST_POSTGRES_BIN };

/** @param {number[]} values */
export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/**
 * Runs a program that prints JSON.
 * @param {string} program
 * @param {string[]} flags
 * @param {Record<string, string>} [variables]
 * @returns {Promise<any>}
 */
export async function report(program, flags, variables = {}) {
  const { stdout } = await promisify(execFile)(program, flags, { env: { ...ENVIRONMENT, ...variables } });
  return JSON.parse(stdout);
}

/**
 * @param {string} url
 * @param {string} text
 * @returns {Promise<any[]>} the last statement's rows
 */
export async function sql(url, text) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return [await client.query(text)].flat().at(-1)?.rows ?? [];
  } finally {
    await client.end();
  }
}

/** A `fencepost serve` with its default settings, whose log goes to a file. */
export class Server {
  /**
   * @param {import("node:child_process").ChildProcess} child
   * @param {string} directory
   * @param {string} url
   */
  constructor(child, directory, url) {
    this.child = child;
    this.directory = directory;
    this.url = url;
  }

  /**
   * @param {string} [database] without it, the server runs a private Postgres
   * @param {string[]} [settings]
   */
  static async start(database, settings = []) {
    const directory = await mkdtemp(join(tmpdir(), "fencepost-bench-"));
    await chmod(directory, 0o711);
    const flags = ["--listen", "127.0.0.1:0", "--data-dir", directory, ...(database ? ["--database-url", database] : [])];
    const log = openSync(join(directory, "log"), "w");
    const child = spawn(BINARY, ["serve", ...flags, ...settings], { env: ENVIRONMENT, stdio: ["ignore", "pipe", log] });
    closeSync(log);
    for await (const line of createInterface(/** @type {import("node:stream").Readable} */ (child.stdout))) {
      return new Server(child, directory, line.slice(line.indexOf("http")));
    }
    throw new Error(`the server did not start: ${await readFile(join(directory, "log"), "utf8")}`);
  }

  /** @param {string} name */
  async token(name) {
    return (await readFile(join(this.directory, `${name}.token`), "utf8")).trim();
  }

  /** @param {string} name of a token */
  async as(name) {
    return this.withToken(await this.token(name));
  }

  /**
   * @param {string} token
   * @returns {(method: string, path: string, body?: unknown) => Promise<any>}
   */
  withToken(token) {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    return async (method, path, body) => {
      const reply = await fetch(`${this.url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
      if (!reply.ok) throw new Error(`${method} ${path}: ${await reply.text()}`);
      return reply.json();
    };
  }

  /**
   * @param {string[]} flags
   * @param {string} [token]
   */
  async bench(flags, token = "operator") {
    return report(BINARY, ["bench", "--json", "--url", this.url, ...flags], { FENCEPOST_TOKEN: await this.token(token) });
  }

  /** The most that it has had resident. It needs Linux. */
  async peakMegabytes() {
    const status = await readFile(`/proc/${this.child.pid}/status`, "utf8");
    return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) * 0.001024;
  }

  /**
   * What it and these other processes have used so far. It needs Linux.
   * @param {number[]} others
   */
  async cpuMilliseconds(others) {
    const threads = (await readdir(`/proc/${this.child.pid}/task`)).map((thread) => `${this.child.pid}/task/${thread}`);
    const stats = await Promise.all([...threads, ...others].map((one) => readFile(`/proc/${one}/schedstat`, "utf8")));
    return stats.reduce((sum, stat) => sum + parseInt(stat) / 1e6, 0);
  }

  async stop() {
    if (this.child.kill()) await once(this.child, "exit");
    await rm(this.directory, { recursive: true });
  }
}

/** One Postgres with its default settings, for every contender. */
export class Postgres {
  /** @param {Server} owner an idle server, which is there only to run it */
  constructor(owner) {
    this.owner = owner;
  }

  static async start() {
    return new Postgres(await Server.start());
  }

  /** @param {string} database */
  url(database) {
    return `postgres://fencepost@localhost/${database}?host=${encodeURIComponent(join(this.owner.directory, "postgres/run"))}`;
  }

  /**
   * Lends a new database, just after a checkpoint, so that no run pays for an earlier one.
   * @template T
   * @param {(url: string) => Promise<T>} use
   */
  async withDatabase(use) {
    await sql(this.url("postgres"), "create database bench");
    await sql(this.url("postgres"), "checkpoint");
    try {
      return await use(this.url("bench"));
    } finally {
      await sql(this.url("postgres"), "drop database bench with (force)");
    }
  }

  /**
   * @template T
   * @param {(server: Server, url: string) => Promise<T>} use
   * @param {string[]} [settings]
   */
  async withServer(use, settings) {
    return this.withDatabase(async (url) => {
      const server = await Server.start(url, settings);
      try {
        return await use(server, url);
      } finally {
        await server.stop();
      }
    });
  }
}
