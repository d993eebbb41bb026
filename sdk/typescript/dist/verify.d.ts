import type { Schema, Untyped } from "./types.js";
/** An in-toto statement. The manual's page on formats lists what its predicate holds. */
export interface Statement {
    subject: {
        name: string;
        digest: {
            sha256: string;
        };
    }[];
    predicateType: string;
    predicate: Untyped;
}
/** Gives a receipt's statement, or throws a `VerificationError`. */
export declare function verifyReceipt(receipt: Schema["Receipt"] | string | Uint8Array, { keys }: Schema["Jwks"]): Statement;
/** Gives the event in a subscription's call, or throws a `VerificationError`. `body` must be just as it came. */
export declare function verifyWebhook(body: string | Uint8Array, headers: Headers | Record<string, string | string[] | undefined>, secret: string, { toleranceSeconds }?: {
    toleranceSeconds?: number | undefined;
}): Schema["Event"];
