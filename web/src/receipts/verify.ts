import { hashes, verify } from "@noble/ed25519";
import { sha512 } from "@noble/hashes/sha2.js";
import { concatBytes } from "@noble/hashes/utils.js";
import { fromBase64 } from "../lib/base64";
import { digestOf } from "../lib/digest";
import { listAt, readJson, textAt } from "../lib/json";

// The library would otherwise use crypto.subtle, which plain-HTTP hosts lack.
hashes.sha512 = sha512;

const PAYLOAD_TYPE = "application/vnd.in-toto+json";

export interface Verified {
  statement: unknown;
  keyId: string;
  /** By which a run's receipt refers to this one. */
  digest: string;
}

/** The server's public keys. */
export async function fetchKeys(signal?: AbortSignal): Promise<unknown> {
  const response = await fetch(new URL(".well-known/jwks.json", document.baseURI), { signal, cache: "no-store" });
  if (!response.ok) throw new Error(`The server answered ${response.status} when asked for its keys.`);
  return response.json();
}

function bytesAt(value: unknown, path: string) {
  try {
    return fromBase64(textAt(value, path) ?? "?");
  } catch {
    throw new Error(`This is no receipt: its ${path} is missing, or is not base64.`);
  }
}

/** Checks a DSSE envelope against a JWKS, and throws the reason if it does not verify. */
export function verifyReceipt(envelope: unknown, jwks: unknown): Verified {
  const payload = bytesAt(envelope, "payload");
  if (textAt(envelope, "payloadType") !== PAYLOAD_TYPE)
    throw new Error(`This is no receipt: its payloadType is not ${PAYLOAD_TYPE}.`);
  const header = new TextEncoder().encode(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `);
  const known = listAt(envelope, "signatures").flatMap((signature) => {
    const keyId = textAt(signature, "keyid") ?? "";
    const key = listAt(jwks, "keys").find((candidate) => textAt(candidate, "kid") === keyId);
    return key ? { keyId, sig: bytesAt(signature, "sig"), x: bytesAt(key, "x") } : [];
  });
  if (!known.length) throw new Error("It is not signed with any of these keys. It may be from another server.");
  const good = known.find(
    ({ sig, x }) => sig.length === 64 && verify(sig, concatBytes(header, payload), x, { zip215: false }),
  );
  if (!good) throw new Error("Its signature does not match, so it has been changed since it was signed.");
  const statement = readJson(new TextDecoder().decode(payload));
  if (!textAt(statement, "predicateType")?.startsWith("urn:fencepost:receipt:"))
    throw new Error("This is signed, but is no receipt.");
  return { statement, keyId: good.keyId, digest: digestOf(payload) };
}

/** Checks one receipt, or a run's with all those that it commits to. */
export function verifyTree(envelopes: unknown[], jwks: unknown): Verified[] {
  const all = envelopes.map((envelope) => verifyReceipt(envelope, jwks));
  if (all.length === 1) return all;
  const named = new Set(
    all.flatMap(({ statement }) => listAt(statement, "predicate.receipts").map((one) => textAt(one, "digest"))),
  );
  const stray = all.slice(1).findIndex(({ digest }) => !named.delete(digest));
  if (stray >= 0) throw new Error(`Receipt ${stray + 2} does not belong to the run of the first.`);
  if (named.size) throw new Error(`The run commits to more receipts: ${named.size} missing.`);
  return all;
}

/** The task or the run that a statement is about. */
export const workAt = (statement: unknown, field: string) =>
  textAt(statement, `predicate.task.${field}`) ?? textAt(statement, `predicate.run.${field}`);
