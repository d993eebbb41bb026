import type { Schema } from "../api/client";
import { Control } from "../forms/Control";
import type { ControlProps, Field } from "../forms/fields";
import { seconds } from "../lib/format";
import { Action } from "../ui/Action";

type Budget = Schema<"Budget">;

/** A budget as it is typed: its cost in whole units of money, and its running time in minutes. */
interface Row {
  window: string;
  cost: string;
  tokens: string;
  attempts: string;
  minutes: string;
  onSpent: string;
}

const MOST = 4;
const WINDOWS = new Map([
  ["Every hour", 3600],
  ["Every day", 86_400],
  ["Every week", 7 * 86_400],
  ["Every 30 days", 30 * 86_400],
  ["For life", undefined],
]);
const ON_SPENT = new Map<string, Budget["on_spent"]>([
  ["The default", undefined],
  ["Hold the tasks", "hold"],
  ["Fail the tasks", "fail"],
]);

const nameIn = <T,>(names: Map<string, T>, value: T | null) =>
  [...names].find(([, own]) => own === (value ?? undefined))?.[0];

export function windowName(length?: number | null): string {
  return nameIn(WINDOWS, length) ?? `Every ${seconds(length ?? 0)}`;
}

function toRow(budget: Budget): Row {
  const typed = (value?: number | null, unit = 1) => (value == null ? "" : String(value / unit));
  return {
    window: nameIn(WINDOWS, budget.window_seconds) ?? `Every ${budget.window_seconds ?? 0} seconds`,
    cost: typed(budget.cost_micros, 1e6),
    tokens: typed(budget.tokens),
    attempts: typed(budget.attempts),
    minutes: typed(budget.running_seconds, 60),
    onSpent: nameIn(ON_SPENT, budget.on_spent) ?? "",
  };
}

function fromRow(row: Row): Budget {
  const number = (text: string, unit = 1) => (text.trim() ? Math.round(Number(text) * unit) : undefined);
  return {
    window_seconds: WINDOWS.has(row.window) ? WINDOWS.get(row.window) : Number(/\d+/.exec(row.window)?.[0]),
    cost_micros: number(row.cost, 1e6),
    tokens: number(row.tokens),
    attempts: number(row.attempts),
    running_seconds: number(row.minutes, 60),
    on_spent: ON_SPENT.get(row.onSpent),
  };
}

const CAPS: Field<Row>[] = [
  { key: "cost", label: "Cost", kind: "decimal" },
  { key: "tokens", label: "Tokens", kind: "number" },
  { key: "attempts", label: "Attempts", kind: "number" },
  { key: "minutes", label: "Minutes of running", kind: "decimal" },
];

const fieldsOf = (row: Row): Field<Row>[] => [
  { key: "window", label: "Window", options: [...new Set([...WINDOWS.keys(), row.window])] },
  { key: "onSpent", label: "Once it is spent", options: [...ON_SPENT.keys()] },
  ...CAPS.map((cap) => ({ ...cap, placeholder: "No cap" })),
];

const rowsOf = (draft: string) => JSON.parse(draft) as Row[];

function Budgets({ label, draft, onDraft }: ControlProps) {
  const rows = rowsOf(draft);
  const setRows = (changed: Row[]) => onDraft(JSON.stringify(changed));
  const free = ["Every day", ...WINDOWS.keys()].find((name) => !rows.some((row) => row.window === name));
  const add = () => setRows([...rows, { ...toRow({}), window: free ?? "" }]);
  return (
    <fieldset class="field">
      <legend>{label}</legend>
      {rows.map((row, index) => (
        <fieldset key={index} class="form inset" aria-label={`Budget ${index + 1}`}>
          {fieldsOf(row).map((field) => (
            <Control
              key={field.key}
              field={{ ...field, half: true }}
              draft={row[field.key]}
              onDraft={(text) => setRows(rows.with(index, { ...row, [field.key]: text }))}
            />
          ))}
          <div>
            <Action run={() => setRows(rows.toSpliced(index, 1))}>Remove this budget</Action>
          </div>
        </fieldset>
      ))}
      <div>{rows.length < MOST && <Action run={add}>Add a budget</Action>}</div>
      <small>Reaching any cap spends its budget. Cost is in your own currency, such as 12.50.</small>
    </fieldset>
  );
}

function describe(row: Row): string {
  const caps = CAPS.filter(({ key }) => row[key]).map(({ key, label }) => `${label} ${row[key]}`);
  return `${caps.join(", ")} ${row.window} (${row.onSpent})`.toLowerCase();
}

export const budgetsField = <T extends { budgets?: Budget[] }>(): Field<T> => ({
  key: "budgets",
  label: "Budgets",
  custom: {
    Control: Budgets,
    toDraft: (value) => JSON.stringify(((value ?? []) as Budget[]).map(toRow)),
    fromDraft: (draft) => rowsOf(draft).map(fromRow),
    describe: (draft) => rowsOf(draft).map(describe).join("; "),
  },
});
