import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { test } from "node:test";

import { verifyReceipt, verifyWebhook } from "fencepost";

const SECRET = `whsec_${btoa("a secret")}`;
const BODY = '{"type": "task.created"}';

function headersAt(minutesFromNow) {
  const at = Math.floor(Date.now() / 1000) + minutesFromNow * 60;
  const signature = createHmac("sha256", "a secret").update(`one.${at}.${BODY}`).digest("base64");
  return { "webhook-id": "one", "webhook-timestamp": String(at), "webhook-signature": `v1,${signature}` };
}

test("a call verifies with either kind of headers", () => {
  for (const headers of [headersAt(-1), new Headers(headersAt(-1))]) {
    assert.deepEqual(verifyWebhook(BODY, headers, `${SECRET}\n`), { type: "task.created" });
  }
});

test("a call that is replayed or changed is refused", () => {
  for (const [headers, message] of [
    [headersAt(-6), /seconds from now/],
    [headersAt(60), /seconds from now/],
    [{ ...headersAt(0), "webhook-id": "other" }, /no signature matches/],
    [{ ...headersAt(0), "webhook-signature": "é" }, /no signature matches/],
    [{ ...headersAt(0), "webhook-timestamp": "soon" }, /not a time/],
    [{}, /webhook-id/],
  ]) {
    assert.throws(() => verifyWebhook(BODY, headers, SECRET), { name: "VerificationError", message });
  }
});

test("no call verifies under an empty secret, or once it is parsed", () => {
  for (const secret of ["", "whsec_"]) assert.throws(() => verifyWebhook(BODY, headersAt(0), secret), /base64/);
  assert.throws(() => verifyWebhook(JSON.parse(BODY), headersAt(0), SECRET), /as it came/);
});

test("what is no receipt is refused", () => {
  for (const receipt of ["", "[]", "null", '{"signatures": []}', Uint8Array.of(255), { signatures: [{ sig: 1 }] }]) {
    assert.throws(() => verifyReceipt(receipt, { keys: [] }), { name: "VerificationError", message: /no receipt/ });
  }
});
