import type { Schema } from "../api/client";
import { useLoad } from "../api/queries";
import { between } from "../diff/between";
import { DiffView } from "../diff/DiffView";
import { actor, plural, sum, words } from "../lib/format";
import { Await, Card } from "../ui/layout";
import { Time } from "../ui/values";
import { preview } from "../viewers/preview";

type Approval = Schema<"Approval">;

/** More than this would push the diff itself out of sight. */
const UNFOLDED_LINES = 40;

/** What differs between the diffs of two rounds, or null unless each has exactly one. */
async function compare(rounds: Approval[], signal: AbortSignal) {
  const diffsOf = async ({ artifacts }: Approval) =>
    (await Promise.all(artifacts.map((digest) => preview(digest, signal)))).flatMap(({ diff }) => diff ?? []);
  const diffs = await Promise.all(rounds.map(diffsOf));
  const [earlier, later] = diffs.flat();
  return earlier && later && diffs.every(({ length }) => length === 1) ? between(earlier, later) : null;
}

/** What was said of the round before, and what has changed since. */
export function LastRound({ approval, previous }: { approval: Approval; previous: Approval }) {
  const changes = useLoad(previous.id, (signal) => compare([previous, approval], signal));
  const { id, state, decided_by, decided_at, note, reason } = previous;
  return (
    <Card title="Since the last round" actions={<a href={`#/approvals/${id}`}>See that round</a>} flush>
      <div class="card-body">
        <p>
          {words(state)}
          {decided_by && (
            <>
              {" "}
              by {actor(decided_by)}, <Time at={decided_at} />
            </>
          )}
        </p>
        {(note ?? reason) && (
          <blockquote class="reason" tabIndex={0}>
            {note ?? reason}
          </blockquote>
        )}
      </div>
      <Await for={changes}>
        {(files) =>
          files &&
          (files.length ? (
            <details class="round-changes" open={sum(files.map(({ lines }) => lines.length + 2)) <= UNFOLDED_LINES}>
              <summary>What this round does differently, in {plural(files.length, "file")}</summary>
              <DiffView digest={id} files={files} secondary />
            </details>
          ) : (
            <p class="card-body">
              <strong>The diff has not changed.</strong>
            </p>
          ))
        }
      </Await>
    </Card>
  );
}
