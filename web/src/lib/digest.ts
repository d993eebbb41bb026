import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";

/** As the API writes it. This does not use crypto.subtle, which plain-HTTP hosts lack. */
export const digestOf = (content: Uint8Array) => `sha256:${bytesToHex(sha256(content))}`;
