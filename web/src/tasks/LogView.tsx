import { download } from "../lib/download";
import { plural, words } from "../lib/format";
import { Action } from "../ui/Action";
import { Card, Empty, Loading } from "../ui/layout";
import { Lines } from "../viewers/Lines";
import { Transcript } from "./Transcript";
import { useLog } from "./useLog";

export function LogView({ attemptId, as }: { attemptId: string; as: "log" | "transcript" }) {
  const log = useLog(attemptId);
  const actions = (
    <>
      <span class="muted">{as === "log" && plural(log.rows.length, "line")}</span>
      {log.state !== "ended" && <span class={`connection ${log.state}`}>{words(log.state)}</span>}
      <Action run={() => download(`${attemptId}.log`, log.text())}>Download</Action>
    </>
  );
  const content = () => {
    if (log.state === "connecting") return <Loading />;
    if (as === "log")
      return log.rows.length ? <Lines label="Log lines" rows={log.rows} tail /> : <Empty title="The log is empty" />;
    if (log.transcript.length) return <Transcript entries={log.transcript} />;
    return <Empty title="No transcript">Coding agents have one. What a plain command prints is in the log.</Empty>;
  };
  return (
    <Card title={words(as)} actions={actions} flush>
      {content()}
    </Card>
  );
}
