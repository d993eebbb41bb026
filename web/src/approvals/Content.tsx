import { api, type Schema } from "../api/client";
import { useGet, useLoad } from "../api/queries";
import { words } from "../lib/format";
import { dig, isObject } from "../lib/json";
import { Await, Card, Empty, Facts } from "../ui/layout";
import { workspaceFacts } from "../ui/values";
import { Artifact } from "../viewers/Artifact";
import { Evidence, isRunnerResult } from "../viewers/Evidence";
import { Folded, ValueCard } from "../viewers/Value";

type Approval = Schema<"Approval">;

/** Parts of the content that have a place of their own on the page. */
const SHOWN_ELSEWHERE = ["title", "workspace", "artifacts", "agent"];

/** The files of the skills that a waiting task would run, which its digest binds too. */
function SkillFiles({ taskId: id, digest }: { taskId: string; digest: string }) {
  const plan = useGet("/tasks/{id}", { path: { id } }).data?.plan;
  const pins = plan?.digest === digest ? plan.skills : [];
  const skills = useLoad(pins.length ? digest : null, (signal) =>
    Promise.all(pins.map(({ name }) => api.get("/tasks/{id}/skills/{name}", { path: { id, name }, signal }))),
  );
  if (!pins.length) return null;
  return (
    <Await for={skills}>
      {(all) =>
        all.flatMap(({ outline, bundle }) =>
          outline.files.map(({ path, digest }) => (
            <Folded
              key={`${outline.name}/${path}`}
              title={`${outline.name}/${path}`}
              value={bundle.files?.[path] ?? `Not text: ${digest}`}
            />
          )),
        )
      }
    </Await>
  );
}

/** Everything that the digest binds. */
export function Content({ approval, onShown }: { approval: Approval; onShown: (digest: string) => void }) {
  const { kind, state, content, workspace, artifacts, task_id, answer_schema } = approval;
  // The server composes a task's or a step's content from known parts. A worker's is its own, and is shown whole.
  const composed = (kind === "task" || approval.step != null) && !approval.attempt_id && isObject(content);
  const parts = Object.entries(composed ? { ...content, answer_schema } : { content, answer_schema }).filter(
    ([name, value]) => !SHOWN_ELSEWHERE.includes(name) && value != null,
  );
  const result = dig(content, "content");
  const summarised = kind === "step" && isRunnerResult(result);
  return (
    <>
      {workspace && (
        <Card title="Workspace">
          <Facts of={workspaceFacts(workspace)} />
        </Card>
      )}
      {artifacts.map((digest) => (
        <Artifact key={digest} digest={digest} onShown={onShown} />
      ))}
      {summarised && <Evidence reported={dig(result, "reported")} observed={dig(result, "observed")} />}
      {parts.map(([name, value]) => (
        <ValueCard key={name} title={words(name)} value={value} />
      ))}
      {kind === "task" && state === "pending" && task_id && <SkillFiles taskId={task_id} digest={approval.digest} />}
      {composed && <Folded title="All of it, as JSON" value={content} />}
      {!composed && !parts.length && !artifacts.length && (
        <Card flush>
          <Empty title="The title is the whole request" />
        </Card>
      )}
    </>
  );
}
