import assert from "node:assert/strict";
import { test } from "node:test";

import { parse, stringify } from "fencepost";

let seed = 1;
const below = (bound) => (seed = (seed * 48_271) % 2_147_483_647) % bound;
const some = (make) => Array.from({ length: below(4) }, make);
const PIECES = ['"', "\\", ":12345678901234567890", "\0", "\ud800", "🌲", "$&"];

function randomValue(depth) {
  return [
    () => (2n ** BigInt(53 + below(150)) + BigInt(below(9))) * (below(2) ? 1n : -1n),
    () => Number.MAX_SAFE_INTEGER - below(3),
    () => (below(1_000) + 0.123456789012345) * 10 ** -below(30),
    () => some(() => PIECES[below(PIECES.length)]).join(""),
    () => [null, true, 1e21, 1.7e18, -(2 ** 53)][below(5)],
    () => some(() => randomValue(depth - 1)),
    () => Object.fromEntries(some(() => [`key ${below(9)}:12345678901234567890`, randomValue(depth - 1)])),
  ][below(depth ? 7 : 5)]();
}

test("any value comes back whole", () => {
  for (let round = 0; round < 5_000; round++) {
    const value = randomValue(3);
    assert.deepEqual(parse(stringify(value)), value);
  }
});

test("the longest text of escapes does not hide a large integer", () => {
  const value = ['"'.repeat(2 ** 19), 2n ** 53n + 1n];
  assert.deepEqual(parse(stringify(value)), value);
});

test("a bigint stays a number where a program has given it a toJSON", (context) => {
  BigInt.prototype.toJSON = function () {
    return this.toString();
  };
  context.after(() => delete BigInt.prototype.toJSON);
  assert.equal(
    stringify({ n: 2n ** 64n, at: new Date(0) }),
    '{"n":18446744073709551616,"at":"1970-01-01T00:00:00.000Z"}',
  );
});
