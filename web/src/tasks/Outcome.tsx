import type { Schema } from "../api/client";
import { useAll } from "../api/queries";
import { bytes } from "../lib/format";
import { dig } from "../lib/json";
import { Card, Empty, Failure } from "../ui/layout";
import { Named, Table } from "../ui/Table";
import { Artifact, DownloadArtifact } from "../viewers/Artifact";
import { Evidence, flagsOf, isRunnerResult } from "../viewers/Evidence";
import { Folded, ValueCard } from "../viewers/Value";

/** What came of an attempt: its word, the evidence, its diff and its files. */
export function Outcome({ attempt, result }: { attempt?: Schema<"Attempt">; result: unknown }) {
  const loaded = useAll("/attempts/{id}/artifacts", attempt ? { path: { id: attempt.id } } : null);
  const files = loaded.data ?? [];
  // From the attempt and never from the result, which an agent could give the runner's shape.
  const observed = attempt?.observed;
  if (result == null && observed == null && !files.length && !loaded.error)
    return (
      <Card flush>
        <Empty title="No result" />
      </Card>
    );
  return (
    <>
      {observed == null ? (
        <ValueCard title="Result" value={result} />
      ) : (
        <Evidence reported={isRunnerResult(result) ? dig(result, "reported") : result} observed={observed} />
      )}
      <Failure of={loaded} />
      {files
        .filter(({ name }) => /\.(diff|patch)$/.test(name))
        .map(({ name, digest }) => (
          <Artifact key={name} digest={digest} name={name} flags={flagsOf(observed)} />
        ))}
      {files.length > 0 && (
        <Card title="Artifacts" flush>
          <Table
            items={files}
            columns={[
              { title: "Name", main: true, cell: ({ name }) => <Named name={name} /> },
              { title: "Size", right: true, cell: (file) => bytes(file.bytes) },
              { title: "Download", untitled: true, cell: (file) => <DownloadArtifact {...file} /> },
            ]}
          />
        </Card>
      )}
      {observed != null && <Folded title="As JSON" value={{ result, observed }} />}
    </>
  );
}
