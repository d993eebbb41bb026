import { useCallback, useState } from "preact/hooks";
import { api, type Schema } from "../api/client";
import { useGet, useLoad } from "../api/queries";
import { noteWith } from "../diff/comments";
import { actor, cost, words } from "../lib/format";
import { textAt } from "../lib/json";
import type { PageProps } from "../lib/location";
import { Copyable } from "../ui/Copy";
import { Await, Card, Facts, Failure, Notice, Page, Split } from "../ui/layout";
import { toneOf } from "../ui/State";
import { IdLink, NameLink, sourceFacts, Time, workspaceFacts } from "../ui/values";
import { Folded, ValueCard } from "../viewers/Value";
import { Artifacts } from "./Artifacts";
import { Content } from "./Content";
import { Decision } from "./Decision";
import { FollowUp } from "./FollowUp";
import { LastRound } from "./LastRound";
import { pinsOf } from "./SkillFiles";
import { useRounds } from "./useRounds";
import { useUnsent } from "./useUnsent";

type Approval = Schema<"Approval">;
type Context = Schema<"ApprovalContext">;

/** The digests of what an approval binds and the page has to fetch. */
const attachments = (approval: Approval) => [...approval.artifacts, ...pinsOf(approval).map(({ digest }) => digest)];

function Settled({ approval: { state, decided_by, decided_at, note, reason, drift } }: { approval: Approval }) {
  return (
    <Notice tone={toneOf(state)}>
      <strong>{words(state)}</strong>
      {decided_by && (
        <>
          {" "}
          · decided by {actor(decided_by)}, <Time at={decided_at} />
        </>
      )}
      {[note, reason].map(
        (text) =>
          text && (
            <div key={text} class="reason">
              {text}
            </div>
          ),
      )}
      {drift.length > 0 && <div>Changed: {drift.map(({ part }) => part).join(", ")}</div>}
    </Notice>
  );
}

/** What the reader was writing when someone else decided, or the approval ended. */
function Leftover({ id, sent }: { id: string; sent?: string | null }) {
  const { note, answer, comments } = useUnsent(id);
  const text = noteWith(note, comments);
  const unsent = [answer, text === sent ? "" : text].filter(Boolean).join("\n\n");
  return <ValueCard title="What you had written, and did not send" value={unsent || null} />;
}

function Details({ approval, context, run }: { approval: Approval; context: Context; run?: Schema<"Run"> }) {
  const step = run?.steps?.[approval.step ?? ""];
  const isDeciding = approval.state === "pending" && !context.cannot_reject;
  return (
    <Card title="Details">
      <Facts
        of={{
          Kind: words(approval.kind),
          Deadline: approval.deadline && <Time at={approval.deadline} />,
          "Cost so far": context.cost_micros ? cost(context.cost_micros) : null,
          ...workspaceFacts(approval.workspace),
          "Pull request": sourceFacts(run?.source)["Pull request"],
          Agent: approval.agent && <NameLink to="agents" name={approval.agent} />,
          Task: approval.task_id && <IdLink to="tasks" id={approval.task_id} />,
          Run: approval.run_id && <IdLink to="runs" id={approval.run_id} />,
          Step: approval.step,
          Round:
            approval.state === "pending" &&
            step?.rounds_left != null &&
            `${step.round} of at most ${step.round + step.rounds_left}`,
          // The decision has it otherwise.
          Digest: !isDeciding && <Copyable text={approval.digest} what="digest" />,
        }}
      />
    </Card>
  );
}

function Review({ approval, context }: { approval: Approval; context: Context }) {
  const { run, previous, next, failure } = useRounds(approval);
  const [shown, setShown] = useState<Record<string, boolean>>({});
  const onShown = useCallback(
    (digest: string, isShown: boolean) => setShown((old) => ({ ...old, [digest]: isShown })),
    [],
  );
  const step = run?.steps?.[approval.step ?? ""];
  const isPending = approval.state === "pending";
  const complete = attachments(approval).every((digest) => shown[digest]);
  // A run that a forge started has the logs of its failed jobs in its input.
  const failures =
    run && (run.source?.trigger ?? run.source?.check === "failed") ? textAt(run.input, "failures") : undefined;
  return (
    <>
      <Failure of={failure} />
      {!isPending && (
        <>
          <Settled approval={approval} />
          <FollowUp approval={approval} run={run} next={next} />
          <Leftover id={approval.id} sent={approval.note} />
        </>
      )}
      <Split
        aside={
          <>
            {isPending && (
              <Decision
                approval={approval}
                context={context}
                complete={complete}
                isLastRound={step?.rounds_left === 0}
              />
            )}
            <Details approval={approval} context={context} run={run} />
          </>
        }
      >
        {failures && <Folded title="What failed on the forge" value={failures} />}
        <Content approval={approval} evidence={context.evidence} onShown={onShown} />
        <ValueCard title="Answer" value={approval.answer} />
      </Split>
      {previous && <LastRound approval={approval} previous={previous} />}
      <Artifacts approval={approval} context={context} onShown={onShown} />
    </>
  );
}

export function ApprovalPage({ id }: PageProps) {
  // It may search a large run, so it is not read again at each of the run's events.
  const context = useLoad(id, (signal) => api.get("/approvals/{id}/context", { path: { id }, signal }), {
    events: ["agent."],
    pollMs: 60_000,
  });
  return (
    <Await for={useGet("/approvals/{id}", { path: { id } })}>
      {(approval) => (
        <Page
          title={approval.title}
          under="approvals"
          state={approval.state === "pending" ? "needs_decision" : approval.state}
          about={
            <>
              Asked by {actor(approval.requested_by)}
              {approval.agent && `, for ${approval.agent}`}, <Time at={approval.created_at} />
            </>
          }
        >
          <Await for={context}>{(known) => <Review approval={approval} context={known} />}</Await>
        </Page>
      )}
    </Await>
  );
}
