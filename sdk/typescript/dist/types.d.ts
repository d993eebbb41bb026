import type { components } from "../schema.js";
/** The API's shapes by name, as in `Schema["Task"]`. A newer server may add fields, and values to enums. */
export type Schema = components["schemas"];
/** What a value is once it has been through JSON, where a `Date` becomes a string. */
export type AsJson<T> = T extends {
    toJSON(): infer Converted;
} ? Converted : T extends object ? {
    [Key in keyof T]: AsJson<T[Key]>;
} : T;
/** A user's JSON, whose shape only the user knows. */
export type Untyped = any;
