// Checks what the server has signed. Neither check needs a connection.
import { createHmac, createPublicKey, timingSafeEqual, verify } from "node:crypto";
import { messageOf, VerificationError } from "./errors.js";
import { parse } from "./json.js";
const PAYLOAD_TYPE = "application/vnd.in-toto+json";
const RECEIPT_KINDS = "urn:fencepost:receipt:";
/** Gives a receipt's statement, or throws a `VerificationError`. */
export function verifyReceipt(receipt, { keys }) {
    const { keyid, signature, payload, payloadType } = open(receipt);
    const jwk = keys.find((key) => key.kid === keyid);
    if (!jwk) {
        throw new VerificationError(`there is no key "${keyid}": the keys are another server's, or older than the receipt`);
    }
    const message = Buffer.concat([
        Buffer.from(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `),
        payload,
    ]);
    if (!verify(null, message, createPublicKey({ key: jwk, format: "jwk" }), signature)) {
        throw new VerificationError("the signature does not match, so the receipt has been changed");
    }
    const statement = parse(payload.toString());
    if (payloadType !== PAYLOAD_TYPE || !statement.predicateType?.startsWith(RECEIPT_KINDS)) {
        throw new VerificationError("it is signed, but is no receipt");
    }
    return statement;
}
function open(receipt) {
    try {
        const isText = typeof receipt === "string" || receipt instanceof Uint8Array;
        const envelope = isText ? parse(new TextDecoder().decode(Buffer.from(receipt))) : receipt;
        const [only, ...others] = envelope.signatures;
        if (!only || others.length)
            throw new Error(`it has ${envelope.signatures.length}`);
        const { payload, payloadType } = envelope;
        return { keyid: only.keyid, signature: fromBase64(only.sig), payload: fromBase64(payload), payloadType };
    }
    catch (error) {
        throw new VerificationError(`it is no receipt with one signature: ${messageOf(error)}`, { cause: error });
    }
}
/** Gives the event in a subscription's call, or throws a `VerificationError`. `body` must be just as it came. */
export function verifyWebhook(body, headers, secret, { toleranceSeconds = 300 } = {}) {
    if (typeof body !== "string" && !(body instanceof Uint8Array)) {
        throw new TypeError("the signature is over the body as it came, so pass that, and not parsed JSON");
    }
    const key = secret.trim().replace(/^whsec_/, "");
    if (!/^[\w+/-]{2,}=*$/.test(key))
        throw new TypeError("a webhook's secret is `whsec_` followed by base64");
    const named = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
    const header = (wanted) => {
        const value = named.find(([name]) => name.toLowerCase() === wanted)?.[1];
        if (value === undefined)
            throw new VerificationError(`the header '${wanted}' is missing`);
        return [value].flat().join(" ");
    };
    const id = header("webhook-id");
    const timestamp = header("webhook-timestamp");
    const signatures = header("webhook-signature").split(" ");
    if (!/^\d+$/.test(timestamp))
        throw new VerificationError("the header 'webhook-timestamp' is not a time");
    if (!(Math.abs(Date.now() / 1000 - Number(timestamp)) <= toleranceSeconds)) {
        throw new VerificationError(`the call's time is more than ${toleranceSeconds} seconds from now`);
    }
    const mac = createHmac("sha256", fromBase64(key)).update(`${id}.${timestamp}.`).update(body);
    const expected = Buffer.from(`v1,${mac.digest("base64")}`);
    const matches = (one) => one.length === expected.length && timingSafeEqual(one, expected);
    if (!signatures.some((one) => matches(Buffer.from(one)))) {
        throw new VerificationError("no signature matches: the body has been changed, or the secret is another");
    }
    return parse(Buffer.from(body).toString());
}
/** Reads either alphabet. Node by itself would pass over any other character. */
function fromBase64(text) {
    if (!/^[\w+/-]*=*$/.test(text))
        throw new Error("a field is not base64");
    return Buffer.from(text, "base64");
}
