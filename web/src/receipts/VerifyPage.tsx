import { useState } from "preact/hooks";
import { Form } from "../forms/Form";
import { textOrFile } from "../forms/textOrFile";
import { plural } from "../lib/format";
import { listAt } from "../lib/json";
import { Card, Page } from "../ui/layout";
import { Folded } from "../viewers/Value";
import { readObjects } from "./read";
import { Statement } from "./Statement";
import { fetchKeys, verifyTree, type Verified } from "./verify";

interface Given {
  receipt?: string;
  keys?: string;
}

function Result({ first, others }: { first: Verified; others: number }) {
  const named = listAt(first.statement, "predicate.receipts").length;
  return (
    <>
      <Card title="Result">
        <Statement verified={first} />
        {others > 0 && <p>The {plural(others, "receipt")} that it commits to verify too.</p>}
        {!others && named > 0 && <p>It commits to {plural(named, "other receipt")}, which you have not given.</p>}
      </Card>
      <Folded title="Signed statement" value={first.statement} />
    </>
  );
}

export function VerifyPage() {
  const [[first, ...others], setVerified] = useState<Verified[]>([]);
  const verify = async ({ receipt, keys }: Given) => {
    setVerified([]);
    if (!receipt) throw new Error("Paste a receipt, or choose its file.");
    const jwks = keys ? readObjects("The keys’ file", keys)[0] : await fetchKeys();
    if (!listAt(jwks, "keys").length) throw new Error("The keys’ file has no list of keys.");
    setVerified(verifyTree(readObjects("The receipt", receipt), jwks));
  };
  return (
    <Page
      title="Verify a receipt"
      about="The signature is checked in this browser, and the receipt is sent nowhere. Without keys, this server’s are used."
    >
      <Card>
        <Form<Given>
          draft="verify"
          repeats
          fields={[
            { key: "receipt", label: "Receipt", custom: textOrFile },
            { key: "keys", label: "Keys", custom: textOrFile },
          ]}
          submit="Verify"
          onEdit={() => setVerified([])}
          onSubmit={verify}
        />
      </Card>
      {first && <Result first={first} others={others.length} />}
    </Page>
  );
}
