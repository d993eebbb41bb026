import type { Schema } from "../api/client";

export function healthOf({ disabled_reason, failing_since }: Schema<"Subscription">): string {
  if (disabled_reason) return "disabled";
  return failing_since ? "failing" : "enabled";
}
