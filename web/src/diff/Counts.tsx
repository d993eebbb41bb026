import { count } from "../lib/format";

export function Counts({ added, removed }: { added: number; removed: number }) {
  if (!added && !removed) return null;
  return (
    <span class="mono nowrap">
      <span class="ink good">+{count(added)}</span> <span class="ink bad">−{count(removed)}</span>
    </span>
  );
}
