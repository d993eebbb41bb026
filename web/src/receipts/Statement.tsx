import { asText, dig, listAt, textAt } from "../lib/json";
import { Facts } from "../ui/layout";
import { State } from "../ui/State";
import { workAt, type Verified } from "./verify";

function approversIn(statement: unknown): string {
  const own = listAt(statement, "predicate.approvals").filter((approval) => dig(approval, "state") === "approved");
  const given = [...own, ...listAt(statement, "predicate.covered_by")];
  return [...new Set(given.map((approval) => textAt(approval, "decided_by.subject")))].join(", ");
}

/** What a receipt says, once its signature has been checked. */
export function Statement({ verified: { statement, keyId } }: { verified: Verified }) {
  return (
    <Facts
      of={{
        Signature: (
          <>
            <State of="verified" pill /> in this browser
          </>
        ),
        "Signing key": <code>{keyId}</code>,
        Tenant: textAt(statement, "predicate.tenant.slug"),
        Of: <code>{workAt(statement, "id")}</code>,
        Outcome: <State of={workAt(statement, "state") ?? ""} />,
        Revision: asText(dig(statement, "predicate.revision")),
        "Approved by": approversIn(statement),
        Attests: listAt(statement, "subject").map((subject, index) => (
          <div key={index} class="subject">
            {textAt(subject, "name")} <code class="muted">sha256:{textAt(subject, "digest.sha256")}</code>
          </div>
        )),
      }}
    />
  );
}
