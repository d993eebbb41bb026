import { bytesToHex } from "@noble/hashes/utils.js";
import { digestOf } from "../lib/digest";

/** A request that got no clear answer, and so may have taken effect. */
interface Unanswered {
  path: string;
  digest: string;
  key: string;
  at: number;
}

/** They are kept in session storage, so that a reload does not forget them. */
const STORED = "fencepost.unanswered";
/** After this long, the same request is taken for a new wish. */
const SAME_WISH_MS = 30 * 60_000;

const unanswered = () =>
  (JSON.parse(sessionStorage.getItem(STORED) ?? "[]") as Unanswered[]).filter(
    ({ at }) => Date.now() - at < SAME_WISH_MS,
  );
const keep = (requests: Unanswered[]) => sessionStorage.setItem(STORED, JSON.stringify(requests));

const resourceOf = (path: string) => /\/api\/v1\/(.+)\/[^/]+$/.exec(path)?.[1] ?? path;

/** Gives a new key, unless the same request has gone unanswered. Call `answered` once its outcome is known. */
export function idempotency(path: string, body = "") {
  const digest = digestOf(new TextEncoder().encode(`${path} ${body}`));
  const key =
    unanswered().find((request) => request.digest === digest)?.key ??
    bytesToHex(crypto.getRandomValues(new Uint8Array(16)));
  keep([...unanswered().filter((request) => request.key !== key), { path, digest, key, at: Date.now() }]);
  // After a resume, a pause is a new wish, even if an earlier pause of the same thing went unanswered.
  const isUndone = (other: Unanswered) => other.path !== path && resourceOf(other.path) === resourceOf(path);
  return { key, answered: () => keep(unanswered().filter((other) => other.key !== key && !isUndone(other))) };
}
