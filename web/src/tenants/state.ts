import type { Schema } from "../api/client";

export const stateOf = ({ suspended_at, paused_at }: Schema<"Tenant">) =>
  suspended_at ? "suspended" : paused_at ? "paused" : "enabled";
