import { useCallback, useState } from "preact/hooks";
import type { Schema } from "../api/client";
import { useGet } from "../api/queries";
import { can } from "../api/session";
import { actor, words } from "../lib/format";
import type { PageProps } from "../lib/location";
import { Copyable } from "../ui/Copy";
import { Await, Card, Facts, Notice, Page, Split } from "../ui/layout";
import { toneOf } from "../ui/State";
import { IdLink, NameLink, Time } from "../ui/values";
import { ValueCard } from "../viewers/Value";
import { Content } from "./Content";
import { Decision } from "./Decision";
import { pinsOf } from "./SkillFiles";

type Approval = Schema<"Approval">;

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

function Details({ approval }: { approval: Approval }) {
  return (
    <Card title="Details">
      <Facts
        of={{
          Kind: words(approval.kind),
          Expires: approval.state === "pending" && <Time at={approval.expires_at} />,
          Agent: approval.agent && <NameLink to="agents" name={approval.agent} />,
          Task: approval.task_id && <IdLink to="tasks" id={approval.task_id} />,
          Run: approval.run_id && <IdLink to="runs" id={approval.run_id} />,
          Step: approval.step,
          // The decision has it otherwise.
          Digest: !(approval.state === "pending" && can("approvals:decide")) && (
            <Copyable text={approval.digest} what="digest" />
          ),
        }}
      />
    </Card>
  );
}

export function ApprovalPage({ id }: PageProps) {
  const loaded = useGet("/approvals/{id}", { path: { id } });
  const [shown, setShown] = useState<string[]>([]);
  const onShown = useCallback((digest: string) => setShown((old) => [...old, digest]), []);
  return (
    <Await for={loaded}>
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
          {approval.state !== "pending" && <Settled approval={approval} />}
          <Split
            aside={
              <>
                {approval.state === "pending" &&
                  (can("approvals:decide") ? (
                    <Decision
                      approval={approval}
                      complete={attachments(approval).every((digest) => shown.includes(digest))}
                    />
                  ) : (
                    <Notice tone="idle">Deciding needs the scope approvals:decide.</Notice>
                  ))}
                <Details approval={approval} />
              </>
            }
          >
            <Content approval={approval} onShown={onShown} />
            <ValueCard title="Answer" value={approval.answer} />
          </Split>
        </Page>
      )}
    </Await>
  );
}
