import { useMemo } from "preact/hooks";
import { asText } from "../lib/json";
import { CopyButton } from "../ui/Copy";
import { Card } from "../ui/layout";
import { Lines } from "./Lines";
import { textRows } from "./rows";
import { Visible } from "./Visible";

/** A string as text, and anything else as JSON. */
export function Value({ label, value }: { label: string; value: unknown }) {
  const text = useMemo(() => asText(value, 2), [value]);
  const rows = useMemo(() => textRows(text), [text]);
  return <Lines label={label} rows={rows} />;
}

/** A value in a card of its own, or nothing if there is no value. */
export function ValueCard({ title, value }: { title: string; value: unknown }) {
  const text = useMemo(() => asText(value, 2), [value]);
  if (value === undefined || value === null) return null;
  return (
    <Card title={title} flush actions={<CopyButton text={text} what={title.toLowerCase()} />}>
      <Value label={title} value={text} />
    </Card>
  );
}

/** A value that stays out of the way until it is asked for. */
export function Folded({ title, value, open }: { title: string; value: unknown; open?: boolean }) {
  return (
    <details class="card" open={open}>
      <summary>
        <Visible text={title} />
      </summary>
      <Value label={title} value={value} />
    </details>
  );
}
