import { useState } from "preact/hooks";
import { api, ApiError, type Schema } from "../api/client";
import { noteWith, written } from "../diff/comments";
import { Control } from "../forms/Control";
import type { Field } from "../forms/fields";
import { messageOf, plural, sentence } from "../lib/format";
import { Action, useBusy } from "../ui/Action";
import { Card, Failure, Notice } from "../ui/layout";
import { Folded } from "../viewers/Value";
import { answerField } from "./answer";
import { useUnsent } from "./useUnsent";

type Decide = Schema<"Decide">;
type Verdict = Schema<"Verdict">;

const NOTE: Field<Decide> = {
  key: "note",
  label: "Note",
  kind: "prose",
  placeholder: "Optional",
  hint: "Whoever asked will see it. It is not posted on a pull request or in chat.",
};

export function goToDecision() {
  const card = document.querySelector("[aria-label='Your decision']");
  card?.scrollIntoView({ block: "center" });
  card?.querySelector("textarea")?.focus({ preventScroll: true });
}

interface Props {
  approval: Schema<"Approval">;
  context: Schema<"ApprovalContext">;
  /** All the content is on the page. Until then the approval can only be rejected. */
  complete: boolean;
  /** The workflow will not go round again. */
  isLastRound: boolean;
}

export function Decision({ approval: { id, kind, digest, answer_schema }, context, complete, isLastRound }: Props) {
  const unsent = useUnsent(id);
  const [failure, setFailure] = useState<{ error: string; unanswered?: Verdict }>();
  const { unlessBusy } = useBusy();
  if (context.cannot_reject) {
    return (
      <Notice tone="idle">
        <strong>You cannot decide this.</strong> {sentence(context.cannot_reject)}
      </Notice>
    );
  }
  const isQuestion = kind === "question";
  const [field, readAnswer] = answerField(answer_schema);
  const comments = written(unsent.comments);
  const note = noteWith(unsent.note, comments);

  const send = async (decision: Verdict) => {
    const isAnswered = isQuestion && decision === "approve";
    const answer = isAnswered ? readAnswer(unsent.answer) : undefined;
    if (isAnswered && answer === undefined) throw new Error("Give an answer first.");
    await api.post("/approvals/{id}/decision", {
      path: { id },
      body: { decision, digest, answer, note: note || undefined },
    });
    unsent.discard();
    scrollTo(0, 0);
    // The button that has the focus is about to go.
    document.querySelector("main")?.focus({ preventScroll: true });
  };
  const decide = (decision: Verdict) =>
    unlessBusy(async () => {
      setFailure(undefined);
      await send(decision).catch((error: unknown) => {
        setFailure({
          error: messageOf(error),
          unanswered: error instanceof ApiError && error.isTransient ? decision : undefined,
        });
      });
    });
  // Another try sends what is in the boxes now, and approves only what could be approved now.
  const again = failure?.unanswered === "approve" && !complete ? undefined : failure?.unanswered;
  const [reject, approve] = isQuestion ? ["Decline", "Send answer"] : ["Reject", "Approve"];
  return (
    <Card title="Your decision">
      {isQuestion && !context.cannot_approve && (
        <Control field={field} draft={unsent.answer} onDraft={(answer) => unsent.write({ answer })} />
      )}
      <Control field={NOTE} draft={unsent.note} onDraft={(note) => unsent.write({ note })} />
      {comments.length > 0 && (
        <Folded title={`The note goes with your ${plural(comments.length, "comment")}`} value={note} />
      )}
      <p class="muted">
        It holds for exactly this content: <code class="digest">{digest}</code>
      </p>
      {isLastRound && (
        <Notice tone="warn">
          <strong>This is the last round.</strong> After a rejection, the agent does not try again.
        </Notice>
      )}
      <Failure of={{ error: failure?.error, retry: again && (() => void decide(again)) }} />
      {context.cannot_approve ? (
        <Notice tone="idle">
          <strong>You cannot {isQuestion ? "answer" : "approve"} this.</strong> {sentence(context.cannot_approve)}
        </Notice>
      ) : (
        !complete && (
          <p class="muted">“{approve}” waits until all of it has loaded, and you have accepted what cannot be shown.</p>
        )
      )}
      <div class="verdicts">
        <Action tone="danger" run={() => decide("reject")}>
          {reject}
        </Action>
        {context.cannot_approve ? null : complete ? (
          <Action tone="primary" run={() => decide("approve")}>
            {approve}
          </Action>
        ) : (
          <button class="button primary" disabled>
            {approve}
          </button>
        )}
      </div>
    </Card>
  );
}
