import type { Schema } from "../api/client";
import { count, millis, percent } from "../lib/format";

type Sums = Pick<Schema<"RepositorySums">, "approved" | "rejected" | "green_ms">;

export const approvedShare = ({ approved, rejected }: Sums) =>
  approved + rejected ? approved / (approved + rejected) : undefined;

export function approvedText(sums?: Sums): string {
  const share = sums && approvedShare(sums);
  return sums && share !== undefined ? `${percent(share)} of ${count(sums.approved + sums.rejected)}` : "–";
}

export const greenText = (sums?: Sums) => (sums?.green_ms == null ? "–" : millis(sums.green_ms));
