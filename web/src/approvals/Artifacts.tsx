import type { Schema } from "../api/client";
import { readAll, useLoad } from "../api/queries";
import { written, type Comment } from "../diff/comments";
import { plural } from "../lib/format";
import { Artifact } from "../viewers/Artifact";
import { flagsOf } from "../viewers/Evidence";
import { goToDecision } from "./Decision";
import { observedIn } from "./QuotedEvidence";
import { useUnsent } from "./useUnsent";

interface Props {
  approval: Schema<"Approval">;
  context: Schema<"ApprovalContext">;
  onShown: (digest: string, isShown: boolean) => void;
}

/** An approval has only digests. The attempts that it quotes know the names. */
async function namesIn(attemptIds: string[], signal: AbortSignal) {
  const names = new Map<string, string>();
  for (const id of attemptIds)
    for (const { digest, name } of await readAll("/attempts/{id}/artifacts", { path: { id }, signal }))
      names.set(digest, name);
  return names;
}

/** An approval's artifacts. Whoever may decide can comment on the lines of their diffs. */
export function Artifacts({ approval, context, onShown }: Props) {
  const { comments, write } = useUnsent(approval.id);
  const confirmed = context.evidence.filter(({ task_id }) => task_id);
  const attemptIds = [approval, ...confirmed].flatMap(({ attempt_id }) => attempt_id ?? []);
  const names = useLoad(attemptIds.join(), (signal) => namesIn(attemptIds, signal)).data;
  const flags = flagsOf(...confirmed.map((quote) => observedIn(approval, quote)));

  const isPending = approval.state === "pending";
  const count = written(comments).length;
  const reviewing = isPending &&
    !context.cannot_reject && {
      review: { comments, setComments: (changed: Comment[]) => write({ comments: changed }) },
      tools: (
        <button class="button" onClick={goToDecision}>
          {count ? `Decide, with ${plural(count, "comment")}` : "Decide"}
        </button>
      ),
    };
  return (
    <>
      {approval.artifacts.map((digest) => (
        <Artifact
          key={digest}
          digest={digest}
          name={names?.get(digest)}
          flags={flags}
          onShown={isPending && !context.cannot_approve ? onShown : undefined}
          {...reviewing}
        />
      ))}
    </>
  );
}
