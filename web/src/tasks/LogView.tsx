import { download } from "../lib/download";
import { plural, words } from "../lib/format";
import { Action } from "../ui/Action";
import { Card, Empty, Loading } from "../ui/layout";
import { Lines } from "../viewers/Lines";
import { useLog, type Log } from "./useLog";

export const LogState = ({ log: { state } }: { log: Log }) =>
  state === "ended" ? null : <span class={`connection ${state}`}>{words(state)}</span>;

export function LogView({ attemptId }: { attemptId: string }) {
  const log = useLog(attemptId);
  const actions = (
    <>
      <span class="muted">{plural(log.rows.length, "line")}</span>
      <LogState log={log} />
      <Action run={() => download(`${attemptId}.log`, log.text())}>Download</Action>
    </>
  );
  const content = () => {
    if (log.state === "connecting") return <Loading />;
    return log.rows.length ? <Lines label="Log lines" rows={log.rows} tail /> : <Empty title="The log is empty" />;
  };
  return (
    <Card title="Log" actions={actions} flush>
      {content()}
    </Card>
  );
}
