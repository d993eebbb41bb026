import type { Schema } from "../api/client";
import type { Entry } from "./useLog";

export type Turn = { key: string; at: string } & (
  | { kind: "said"; text: string }
  | { kind: "worked"; entries: Entry[] }
  | { kind: "steered"; message: Schema<"SteeringMessage"> }
  | { kind: "asked"; question: Schema<"Approval"> }
);

/** Puts what the agent and people said in the order of time. Tool calls that follow one another make one turn. */
export function turnsOf(
  entries: Entry[],
  messages: Schema<"SteeringMessage">[],
  questions: Schema<"Approval">[],
): Turn[] {
  const single: Turn[] = [
    ...entries.map((entry): Turn => {
      const place = { key: `entry ${entry.number}`, at: entry.at };
      return entry.kind === "message"
        ? { ...place, kind: "said", text: entry.text }
        : { ...place, kind: "worked", entries: [entry] };
    }),
    ...messages.map((message): Turn => ({
      key: `message ${message.number}`,
      at: message.sent_at,
      kind: "steered",
      message,
    })),
    ...questions.map((question): Turn => ({ key: question.id, at: question.created_at, kind: "asked", question })),
  ];
  const turns: Turn[] = [];
  for (const turn of single.sort((a, b) => Date.parse(a.at) - Date.parse(b.at))) {
    const last = turns.at(-1);
    if (turn.kind === "worked" && last?.kind === "worked") last.entries.push(...turn.entries);
    else turns.push(turn);
  }
  return turns;
}
