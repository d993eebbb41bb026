import type { components } from "../schema.js";
/** The API's shapes by name, as in `Schema["Task"]`. A newer server may add fields, and values to enums. */
export type Schema = components["schemas"];
/** A user's JSON, whose shape only the user knows. */
export type Untyped = any;
