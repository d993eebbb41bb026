import { createHmac, randomUUID } from "node:crypto";
import { dirname } from "node:path";
import { expect } from "@playwright/test";
import type { Schema } from "../../src/api/client";
import { BINARY, ENV, run, type Server } from "./server";

export const HOOK_SECRET = "a-test-secret";

/** A client of the API, for setting a scene and for checking what the page did. */
export class Tenant {
  constructor(
    readonly server: Server,
    readonly slug: string,
    readonly token: string,
  ) {}

  static operator(server: Server): Tenant {
    return new Tenant(server, "", server.token("operator"));
  }

  static async create(server: Server, slug = `t-${randomUUID().slice(0, 8)}`): Promise<Tenant> {
    const operator = Tenant.operator(server);
    await operator.call("POST", "/tenants", { slug });
    const { token } = await operator.call<Schema<"MintedToken">>("POST", `/tenants/${slug}/tokens`, {
      subject: "ops",
      scopes: ["admin"],
    });
    return new Tenant(server, slug, token);
  }

  /** A string is sent as it is, and the reply comes as text, so that no digit is lost on the way. */
  async text(method: string, path: string, body?: unknown, headers = {}): Promise<string> {
    const response = await fetch(`${this.server.url}/api/v1${path}`, {
      method,
      headers: { Authorization: `Bearer ${this.token}`, "Content-Type": "application/json", ...headers },
      body: typeof body === "string" ? body : JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${text}`);
    return text;
  }

  async call<T>(method: string, path: string, body?: unknown): Promise<T> {
    return JSON.parse((await this.text(method, path, body)) || "null") as T;
  }

  /** Another person's token. The operator mints it, so that they may approve what this caller asks for. */
  async person(subject: string, ...scopes: Schema<"Scope">[]): Promise<string> {
    const operator = Tenant.operator(this.server);
    return (await operator.call<Schema<"MintedToken">>("POST", `/tenants/${this.slug}/tokens`, { subject, scopes }))
      .token;
  }

  agent(name: string, spec: Schema<"AgentSpec"> = {}) {
    return this.call("PUT", `/agents/${name}`, spec);
  }

  task(spec: Schema<"CreateTask">) {
    return this.call<Schema<"Task">>("POST", "/tasks", spec);
  }

  /** Someone who may decide. */
  reviewer() {
    return this.person("reviewer", "tasks:read", "approvals:decide");
  }

  /** The newest approval that is pending, once there is one. */
  async pending(): Promise<Schema<"Approval">> {
    const newest = async () => (await this.call<Schema<"Page_Approval">>("GET", "/approvals?state=pending")).items[0];
    await expect.poll(newest).toBeDefined();
    return (await newest()) as Schema<"Approval">;
  }

  /** Decides the newest approval that is pending, as another person. */
  async decide(decision: Schema<"Verdict">, note?: string) {
    const { id, digest } = await this.pending();
    await new Tenant(this.server, this.slug, await this.reviewer()).call("POST", `/approvals/${id}/decision`, {
      decision,
      digest,
      note,
    });
    return id;
  }

  /** Puts a workflow, and starts a run of it. */
  async begin(name: string, workflow: object, input?: unknown) {
    await this.call("PUT", `/workflows/${name}`, workflow);
    return this.call<Schema<"Run">>("POST", `/workflows/${name}/runs`, { input });
  }

  /** Takes the agent's next task, as a worker. */
  async claim(agent: string) {
    const { leases } = await this.call<Schema<"Claimed">>("POST", `/agents/${agent}/claim`, { wait_seconds: 30 });
    if (!leases[0]) throw new Error(`${agent} has no task`);
    const { task, attempt, fence } = leases[0];
    const fenced = <T>(verb: string, body: object) =>
      this.call<T>("POST", `/attempts/${attempt.id}/${verb}`, { fence, ...body });
    return {
      task,
      attempt,
      fenced,
      log: (...entries: Schema<"NewLogEntry">[]) => fenced("logs", { entries }),
      complete: (outcome: Omit<Schema<"Complete">, "fence">) => fenced("complete", outcome),
      upload: async (name: string, content: string) => {
        const headers = { "Fencepost-Fence": fence, "Content-Type": "application/octet-stream" };
        const reply = await this.text(
          "POST",
          `/attempts/${attempt.id}/artifacts?name=${encodeURIComponent(name)}`,
          content,
          headers,
        );
        return (JSON.parse(reply) as Schema<"Artifact">).digest;
      },
    };
  }

  /** Sends a webhook, signed as GitHub does. */
  async deliver(hook: string, event: string, payload: unknown, secret = HOOK_SECRET) {
    const body = JSON.stringify(payload);
    const headers = {
      "Content-Type": "application/json",
      "X-GitHub-Event": event,
      "X-GitHub-Delivery": randomUUID(),
      "X-Hub-Signature-256": `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`,
    };
    const response = await fetch(`${this.server.url}/hooks/${this.slug}/${hook}`, { method: "POST", headers, body });
    return (await response.json()) as Schema<"Accepted">;
  }

  /** An environment in which the command line acts for this tenant. */
  get env() {
    return {
      ...ENV,
      PATH: `${dirname(BINARY)}:${ENV.PATH ?? ""}`,
      FENCEPOST_URL: this.server.url,
      FENCEPOST_TOKEN: this.token,
    };
  }

  async shell(script: string, cwd: string): Promise<string> {
    return (await run("sh", ["-ec", script], { cwd, env: this.env })).stdout;
  }
}
