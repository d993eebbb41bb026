import { api } from "../api/client";
import { useLoad } from "../api/queries";
import { download } from "../lib/download";
import { asText, dig, readJson, writeJson } from "../lib/json";
import { Action } from "../ui/Action";
import { Command } from "../ui/Copy";
import { Await, Card, Facts } from "../ui/layout";
import { Folded } from "./Value";

const fromBase64 = (text: string) =>
  new TextDecoder().decode(Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0)));
const listAt = (value: unknown, path: string) => [dig(value, path) ?? []].flat() as unknown[];

function approvalsIn(statement: unknown): string {
  const given = listAt(statement, "predicate.approvals").filter((approval) => dig(approval, "state") === "approved");
  return given.map((approval) => asText(dig(approval, "decided_by.subject"))).join(", ");
}

/** The receipt of a task or a run that has finished. */
export function Receipt({ of, id, version }: { of: "tasks" | "runs"; id: string; version: number }) {
  const loaded = useLoad(`${id} ${version}`, async (signal) => {
    const envelope = await api.get(`/${of}/{id}/receipt`, { path: { id }, signal });
    return { envelope, statement: readJson(fromBase64(envelope.payload)) };
  });
  return (
    <Await for={loaded}>
      {({ envelope, statement }) => (
        <>
          <Card
            title="Receipt"
            actions={<Action run={() => download(`${id}.receipt.json`, writeJson(envelope))}>Download</Action>}
          >
            <Facts
              of={{
                "Signing key": <code>{envelope.signatures.map(({ keyid }) => keyid).join(", ")}</code>,
                Revision: asText(dig(statement, "predicate.revision")),
                "Approved by": approvalsIn(statement),
                Attests: listAt(statement, "subject").map((subject, index) => (
                  <div key={index} class="subject">
                    {asText(dig(subject, "name"))}{" "}
                    <code class="muted">sha256:{asText(dig(subject, "digest.sha256"))}</code>
                  </div>
                )),
              }}
            />
            <p class="muted">This page does not check the signature. To verify it:</p>
            <Command text={`fencepost receipt get ${id} | fencepost receipt verify -`} />
          </Card>
          <Folded title="Signed statement" value={statement} />
        </>
      )}
    </Await>
  );
}
