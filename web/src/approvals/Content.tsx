import type { Schema } from "../api/client";
import { words } from "../lib/format";
import { ambiguousSource, dig, isObject } from "../lib/json";
import { Card, Empty, Notice } from "../ui/layout";
import { Folded, ValueCard } from "../viewers/Value";
import { QuotedEvidence } from "./QuotedEvidence";
import { pinsOf, SkillFiles } from "./SkillFiles";

type Approval = Schema<"Approval">;

/** Parts of the content that have a place of their own on the page. */
const SHOWN_ELSEWHERE = ["title", "workspace", "artifacts", "agent"];

const isEmptyList = (value: unknown) => Array.isArray(value) && !value.length;

interface Props {
  approval: Approval;
  evidence: Schema<"QuotedEvidence">[];
  onShown: (digest: string, isShown: boolean) => void;
}

/** Everything that the digest binds, but for the workspace and the artifacts. */
export function Content({ approval, evidence, onShown }: Props) {
  const { kind, state, content, artifacts, task_id, answer_schema } = approval;
  // The server composes a task's or a step's content from known parts. A worker's is its own, and is shown whole.
  const composed = (kind === "task" || approval.step != null) && !approval.attempt_id && isObject(content);
  const result = dig(content, "content");
  const summarised = evidence[0]?.path.join() === "content" && isObject(result);
  // A result that has nothing besides its two halves would only repeat its summary.
  const omitted = summarised && Object.keys(result).length === 2 ? [...SHOWN_ELSEWHERE, "content"] : SHOWN_ELSEWHERE;
  const parts = Object.entries(composed ? { ...content, answer_schema } : { content, answer_schema }).filter(
    ([name, value]) => !omitted.includes(name) && value != null && !(composed && isEmptyList(value)),
  );
  const pins = pinsOf(approval);
  const source = ambiguousSource(approval);
  return (
    <>
      {source && (
        <>
          <Notice tone="warn">
            <strong>A key is repeated in this request.</strong> An agent may read all of its values. They are in the
            original, and the other cards have only the last.
          </Notice>
          <ValueCard title="Original" value={source} />
        </>
      )}
      {evidence.map((quote) => (
        <QuotedEvidence key={quote.path.join()} approval={approval} quote={quote} alone={evidence.length === 1} />
      ))}
      {parts.map(([name, value]) => (
        <ValueCard key={name} title={words(name)} value={value} />
      ))}
      {pins.length > 0 && state === "pending" && task_id && (
        <SkillFiles taskId={task_id} pins={pins} onShown={onShown} />
      )}
      {composed && <Folded title="All of it, as JSON" value={content} />}
      {!composed && !parts.length && !artifacts.length && (
        <Card flush>
          <Empty title="The title is the whole request" />
        </Card>
      )}
    </>
  );
}
