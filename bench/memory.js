// The server's peak memory under 64 of the largest requests at once. Each sender tries until it is served.
import { createHmac, randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {import("./cases.js").Case} Case */
/** @typedef {import("./rig.js").Server} Server */

const MIB = 2 ** 20;

/** @param {number} bytes */
const text = (bytes) => randomBytes(bytes / 2).toString("hex");

/**
 * @param {(server: Server) => Promise<(n: number) => Promise<unknown>>} prepare
 * @returns {Case}
 */
const atOnce = (prepare) => (postgres) =>
  postgres.withServer(async (server) => {
    await (await server.as("default"))("PUT", "/agents/worker", {});
    const send = await prepare(server);
    await Promise.all(Array.from({ length: 64 }, (_, n) => send(n)));
    return { mb: await server.peakMegabytes() };
  });

/**
 * @param {string} url
 * @param {Record<string, string>} headers
 * @param {Blob} body
 */
async function post(url, headers, body) {
  for (let tries = 0; tries < 100; tries += 1) {
    // A sender that is turned away may see its connection close before it has read the 503.
    const reply = await fetch(url, { method: "POST", headers: { "content-type": "application/json", ...headers }, body }).catch(() => null);
    const answer = await reply?.text();
    if (reply?.ok) return;
    if (reply && reply.status !== 503) throw new Error(`${url}: ${answer}`);
    await sleep(1000);
  }
  throw new Error(`${url} was never served`);
}

export const largeWebhooks = atOnce(async (server) => {
  await (await server.as("default"))("PUT", "/hooks/ci", { scheme: "github", secrets: ["secret"], default_agent: "worker" });
  const json = JSON.stringify({ pad: text(25 * MIB - 10) });
  const headers = { "x-hub-signature-256": `sha256=${createHmac("sha256", "secret").update(json).digest("hex")}` };
  const body = new Blob([json]);
  return (n) => post(`${server.url}/hooks/default/ci/${n}`, headers, body);
});

export const largeBatches = atOnce(async (server) => {
  const items = Array.from({ length: 16 }, () => ({ title: "t", agent: "worker", input: text(MIB - 100) }));
  const [headers, body] = [{ authorization: `Bearer ${await server.token("default")}` }, new Blob([JSON.stringify({ items })])];
  return () => post(`${server.url}/api/v1/batch/tasks`, headers, body);
});

export const largeLog = atOnce(async (server) => {
  const call = await server.as("default");
  await call("POST", "/tasks", { title: "t", agent: "worker" });
  const [{ attempt, fence }] = (await call("POST", "/agents/worker/claim", {})).leases;
  const path = `/attempts/${attempt.id}/logs`;
  let appended = { next_sequence: 0, truncated: false };
  while (!appended.truncated) {
    appended = await call("POST", path, { fence, sequence: appended.next_sequence, entries: [{ kind: "stdout", text: text(MIB / 16) }] });
  }
  return async () => {
    let page = await call("GET", `${path}?limit=200`);
    while (page.next_cursor) page = await call("GET", `${path}?limit=200&cursor=${page.next_cursor}`);
  };
});
