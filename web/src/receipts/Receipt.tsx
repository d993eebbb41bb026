import { api } from "../api/client";
import { useLoad } from "../api/queries";
import { download } from "../lib/download";
import { messageOf } from "../lib/format";
import { writeJson } from "../lib/json";
import { Action } from "../ui/Action";
import { Command } from "../ui/Copy";
import { Await, Card, Notice } from "../ui/layout";
import { Folded } from "../viewers/Value";
import { Statement } from "./Statement";
import { fetchKeys, verifyReceipt, workAt } from "./verify";

function check(id: string, envelope: unknown, jwks: unknown) {
  try {
    const verified = verifyReceipt(envelope, jwks);
    return workAt(verified.statement, "id") === id ? { verified } : { problem: "It is the receipt of other work." };
  } catch (error) {
    return { problem: messageOf(error) };
  }
}

/** The receipt of a task or a run that has finished. */
export function Receipt({ of, id, version }: { of: "tasks" | "runs"; id: string; version: number }) {
  const loaded = useLoad(`${id} ${version}`, async (signal) => {
    const envelope = await api.get(`/${of}/{id}/receipt`, { path: { id }, signal });
    return { envelope, ...check(id, envelope, await fetchKeys(signal)) };
  });
  return (
    <Await for={loaded}>
      {({ envelope, verified, problem }) => (
        <>
          <Card
            title="Receipt"
            actions={<Action run={() => download(`${id}.receipt.json`, writeJson(envelope))}>Download</Action>}
          >
            {verified ? (
              <Statement verified={verified} />
            ) : (
              <Notice tone="bad">
                <strong>This receipt does not verify.</strong> {problem}
              </Notice>
            )}
            <p class="muted">The keys and this page come from the server. To check it without the page:</p>
            <Command text={`fencepost receipt get ${id} | fencepost receipt verify -`} />
          </Card>
          {verified && <Folded title="Signed statement" value={verified.statement} />}
        </>
      )}
    </Await>
  );
}
