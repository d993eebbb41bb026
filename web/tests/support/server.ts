import { execFile, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import type { Server as HttpServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

export const BINARY = resolve(process.env.FENCEPOST_BINARY ?? "../target/debug/fencepost");

/** Without the developer's own settings, which could point at a real server or database. */
export const ENV = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(FENCEPOST_|DATABASE_URL$)/.test(name)),
);

export const run = promisify(execFile);

export async function stop(child: ChildProcess) {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill("SIGINT");
  await once(child, "exit");
}

/** Listens on a free loopback port, and gives the origin. */
export async function listen(server: HttpServer): Promise<string> {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** `fencepost serve`, with a private Postgres in a folder of its own. */
export class Server {
  readonly dataDir = mkdtempSync(join(tmpdir(), "fencepost-web-"));
  url = "http://127.0.0.1:0";
  /** The one-time link that it printed. */
  link = "";
  private child?: ChildProcess;

  constructor(private readonly flags: string[] = []) {}

  /** After a `stop`, it comes back at the same address. */
  async start() {
    const args = ["serve", "--listen", new URL(this.url).host, "--data-dir", this.dataDir, ...this.flags];
    const child = (this.child = spawn(BINARY, args, { env: ENV }));
    let output = "";
    this.link = await new Promise<string>((found, failed) => {
      const read = (chunk: Buffer) => {
        output += chunk.toString();
        const link = /Open the dashboard: (\S+)\s/.exec(output)?.[1];
        if (link) found(link);
      };
      child.stdout.on("data", read);
      child.stderr.on("data", read);
      child.on("error", failed).on("exit", () => failed(new Error(`The server ended:\n${output}`)));
    });
    this.url = new URL(this.link).origin;
  }

  async stop() {
    if (this.child?.pid) await stop(this.child);
  }

  async dispose() {
    await this.stop();
    rmSync(this.dataDir, { recursive: true, force: true });
  }

  token(name: "default" | "operator"): string {
    return readFileSync(join(this.dataDir, `${name}.token`), "utf8").trim();
  }
}
