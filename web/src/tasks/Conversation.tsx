import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { api, type Schema } from "../api/client";
import { failureOf, useAll, useGet } from "../api/queries";
import { can } from "../api/session";
import { Form } from "../forms/Form";
import { actor } from "../lib/format";
import { asText } from "../lib/json";
import { Card, Failure, Loading } from "../ui/layout";
import { State } from "../ui/State";
import { Time } from "../ui/values";
import { Value } from "../viewers/Value";
import { Visible } from "../viewers/Visible";
import { LogState } from "./LogView";
import { ToolCalls } from "./ToolCalls";
import { turnsOf, type Turn } from "./turns";
import { useLog } from "./useLog";

type Task = Schema<"Task">;

const TURNS_AT_ONCE = 100;
/** Reading a message makes no event. */
const READ_POLL_MS = 3000;

interface SpeechProps {
  by: string;
  at: string;
  /** People speak from the right, and the agent from the left. */
  person?: boolean;
  note?: ComponentChildren;
  children: ComponentChildren;
}

function Speech({ by, at, person, note, children }: SpeechProps) {
  return (
    <div class={person ? "speech person" : "speech"}>
      <div class="muted">
        <strong>{by}</strong> · <Time at={at} /> {note && <>· {note}</>}
      </div>
      <div class="prose">{children}</div>
    </div>
  );
}

function Asked({ question, agent }: { question: Schema<"Approval">; agent: string }) {
  const { id, title, state, created_at, decided_by, decided_at, answer, note } = question;
  const reply = [answer == null ? undefined : asText(answer), note].filter(Boolean).join("\n");
  return (
    <>
      <Speech by={agent} at={created_at} note={<State of={state === "pending" ? "needs_decision" : state} />}>
        <a href={`#/approvals/${id}`}>
          <Visible text={title} />
        </a>
      </Speech>
      {decided_by && decided_at && reply && (
        <Speech by={actor(decided_by)} at={decided_at} person>
          <Value label="Answer" value={reply} />
        </Speech>
      )}
    </>
  );
}

function OneTurn({ turn, agent }: { turn: Turn; agent: string }) {
  switch (turn.kind) {
    case "said":
      return (
        <Speech by={agent} at={turn.at}>
          <Value label="Text" value={turn.text} />
        </Speech>
      );
    case "worked":
      return <ToolCalls entries={turn.entries} />;
    case "asked":
      return <Asked question={turn.question} agent={agent} />;
    case "steered":
      return (
        <Speech
          by={actor(turn.message.sent_by)}
          at={turn.at}
          person
          note={turn.message.read_at ? "Read" : "Not read yet"}
        >
          <Value label="Message" value={turn.message.text} />
        </Speech>
      );
  }
}

function SteeringBox({ task: { id, finished_at, approval_id } }: { task: Task }) {
  if (finished_at || !can("tasks:write")) return null;
  return (
    <div class="card-body steering">
      {approval_id ? (
        <p class="muted">This task takes no messages, since one would change what its approval covers.</p>
      ) : (
        <Form<Schema<"Steer">>
          draft={`steer ${id}`}
          fields={[
            {
              key: "text",
              label: "Message to the agent",
              kind: "prose",
              required: true,
              hint: "Claude Code reads it while it works. Other agents get it when their current round ends.",
            },
          ]}
          submit="Send"
          onSubmit={(body) => api.post("/tasks/{id}/steering", { path: { id }, body })}
        />
      )}
    </div>
  );
}

/** What the agent was told, what it said and did, and what people said to it. Key it by the attempt. */
export function Conversation({ task, attempt }: { task: Task; attempt?: Schema<"Attempt"> }) {
  const log = useLog(attempt?.id);
  const messages = useGet(
    "/tasks/{id}/steering",
    { path: { id: task.id } },
    task.finished_at ? undefined : READ_POLL_MS,
  );
  const approvals = useAll("/approvals", { query: { task_id: task.id } });
  const [shown, setShown] = useState(TURNS_AT_ONCE);

  const questions = approvals.data?.filter(({ attempt_id }) => attempt && attempt_id === attempt.id) ?? [];
  const turns = turnsOf(log.spoken, messages.data?.items ?? [], questions);
  const agent = attempt?.agent ?? "Agent";
  return (
    <Card title="Conversation" actions={attempt && <LogState log={log} />} flush>
      <Failure of={failureOf(messages, approvals)} />
      <ol class="conversation">
        <li>
          <Speech by={actor(task.created_by)} at={task.created_at} person>
            <Value label="Instruction" value={task.instruction ?? task.title} />
          </Speech>
        </li>
        {turns.length > shown && (
          <li>
            <button class="button" onClick={() => setShown(shown + TURNS_AT_ONCE)}>
              Show earlier
            </button>
          </li>
        )}
        {turns.slice(-shown).map((turn) => (
          <li key={turn.key}>
            <OneTurn turn={turn} agent={agent} />
          </li>
        ))}
      </ol>
      {attempt && log.state === "connecting" && <Loading />}
      {attempt && log.state !== "connecting" && !log.spoken.length && (
        <p class="card-body muted">The agent has said nothing. What a plain command prints is in the log.</p>
      )}
      <SteeringBox task={task} />
    </Card>
  );
}
