// JSON in which no whole number loses a digit. Node 20 shows neither a reviver nor a replacer the text of a number,
// so a string that no user can guess stands in for it.
import { randomUUID } from "node:crypto";
import { messageOf } from "./errors.js";
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(\\d+)"`, "g");
const MAY_HAVE_A_LARGE_INTEGER = /(?:^|[\s:,[])-?\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
/** A value that is JSON already, and so cannot change or fail on its way to the server. */
export class Encoded {
    text;
    constructor(text) {
        this.text = text;
    }
}
/** Is `JSON.parse`, except that a whole number beyond `Number.MAX_SAFE_INTEGER` becomes a `bigint`. */
export function parse(text) {
    if (!MAY_HAVE_A_LARGE_INTEGER.test(text))
        return JSON.parse(text);
    const marked = text.replace(STRING_OR_NUMBER, (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token);
    return JSON.parse(marked, (_, value) => typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value);
}
/** Is `JSON.stringify`, except that it writes a `bigint`, and refuses what would silently become `null` or `{}`. */
export function stringify(value) {
    const verbatim = [];
    // The replacer looks at the original, since some programs give `bigint` a `toJSON` that makes a string.
    const text = JSON.stringify(value ?? null, function (key, converted) {
        const original = this[key];
        if (typeof original === "bigint")
            return `${MARK}${verbatim.push(original.toString()) - 1}`;
        if (original instanceof Encoded)
            return `${MARK}${verbatim.push(original.text) - 1}`;
        // With all its digits written out, a rounded number would come back as a `bigint`.
        if (typeof converted === "number" && Number.isInteger(converted) && !Number.isSafeInteger(converted)) {
            return `${MARK}${verbatim.push(converted.toExponential()) - 1}`;
        }
        const lost = whatWouldBeLost(converted);
        if (lost)
            throw new TypeError(`it holds ${lost}`);
        return converted;
    });
    return verbatim.length ? text.replace(MARKED, (_, place) => verbatim[Number(place)] ?? "null") : text;
}
/** Encodes a user's value, or throws an error that says why the server could not take it. */
export function encode(value, what, maxBytes) {
    let text;
    try {
        text = stringify(value);
    }
    catch (error) {
        throw new TypeError(`${what} is not JSON: ${messageOf(error)}`, { cause: error });
    }
    checkSize(what, Buffer.byteLength(text), maxBytes);
    return new Encoded(text);
}
export function checkSize(what, bytes, maxBytes) {
    if (bytes > maxBytes) {
        throw new RangeError(`${what} has ${bytes.toLocaleString("en")} bytes, and the limit is ${maxBytes.toLocaleString("en")}`);
    }
}
/** Gives a value as it would come back from the server. */
export function asJson(value) {
    return parse(stringify(value));
}
function whatWouldBeLost(value) {
    if (typeof value === "number")
        return Number.isFinite(value) ? undefined : `the number ${value}`;
    if (typeof value === "function" || typeof value === "symbol")
        return `a ${typeof value}`;
    if (typeof value !== "object" || value === null || Array.isArray(value))
        return undefined;
    // A Map, a Promise, an Error and their like keep their content where JSON cannot see it.
    const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
    const isOpaque = type === "Error" || (type !== "Object" && Object.keys(value).length === 0);
    return isOpaque ? `a value of the type \`${type}\`` : undefined;
}
