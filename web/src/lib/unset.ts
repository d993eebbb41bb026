import { isObject } from "./json";

const isEmpty = (value: unknown) =>
  value == null || (Array.isArray(value) && !value.length) || (isObject(value) && !Object.keys(value).length);

/** Leaves out the fields that are not set, which the API gives as null or as empty. */
export const withoutUnset = (value: object) =>
  Object.fromEntries(Object.entries(value).filter(([, field]) => !isEmpty(field)));
