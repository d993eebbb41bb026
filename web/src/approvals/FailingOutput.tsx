import { ESCAPES, useLog, type Entry } from "../tasks/useLog";
import { Card, Loading } from "../ui/layout";
import { linesOf } from "../viewers/rows";
import { Value } from "../viewers/Value";

const LAST_LINES = 25;

/** What each check that did not pass has printed. The runner's notes say where each check begins and ends. */
function failingOutputs(entries: Entry[]): string[] {
  const outputs: string[] = [];
  let output: string | undefined;
  for (const { kind, text } of entries) {
    if (kind === "check" && output !== undefined) output += text;
    if (kind !== "note") continue;
    if (text.startsWith("Running the check")) output = "";
    else if (text.startsWith("The check ") && output !== undefined) {
      if (!text.startsWith("The check ended with exit status: 0,")) outputs.push(output);
      output = undefined;
    }
  }
  return outputs;
}

interface Props {
  taskId: string;
  attemptId: string;
  when: "before" | "after";
}

/** The end of what the check printed when it failed. Key it by the attempt. */
export function FailingOutput({ taskId, attemptId, when }: Props) {
  const log = useLog(attemptId);
  const output = log.state === "ended" ? (failingOutputs(log.entries).at(when === "before" ? 0 : -1) ?? "") : undefined;
  const lines =
    output === undefined ? undefined : linesOf(output.replace(ESCAPES, "").replace(/\r+\n/g, "\n").trimEnd());
  const link = (
    <a href={`#/tasks/${taskId}?view=log`}>
      {lines && lines.length > LAST_LINES ? `The last ${LAST_LINES} lines. See the whole log` : "See the whole log"}
    </a>
  );
  return (
    <Card title={`Failing output, ${when} the change`} actions={link} flush>
      {lines ? (
        <Value label="Failing output" value={lines.slice(-LAST_LINES).join("\n") || "The log has none."} />
      ) : (
        <Loading />
      )}
    </Card>
  );
}
