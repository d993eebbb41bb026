import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, Worker } from "fencepost";

test("settings that cannot work are named", () => {
  delete process.env.FENCEPOST_TOKEN;
  for (const [url, token, cause] of [
    ["localhost:7420", "t", /is not a URL/],
    ["http://localhost:7420/api/v1/", "t", /leave off/],
    ["http://localhost:7420", "", /set FENCEPOST_TOKEN/],
    ["http://localhost:7420", "Bearer t", /how it was copied/],
  ]) {
    assert.throws(() => new Client({ url, token }), cause);
  }
});

test("a worker that cannot work says why", async () => {
  const worker = new Worker();
  await assert.rejects(worker.run(), /no handler/);
  assert.throws(() => worker.agent("it", String, {}), /the handler comes last/);
  assert.throws(() => worker.agent("it", { input: { type: "object" } }, String), /Standard Schema/);
  assert.throws(() => worker.agent("it", { concurrency: 0 }, String), /concurrency is 0/);
  assert.throws(() => worker.agent("it", String).agent("it", String), /has a handler already/);
});
