import { useState } from "preact/hooks";
import { api, type Schema } from "../api/client";
import { Form } from "../forms/Form";
import { Card } from "../ui/layout";
import { ValueCard } from "../viewers/Value";
import { Routing } from "./Routing";

const EVENT_HEADERS: Partial<Record<Schema<"Scheme">, Record<string, string>>> = {
  github: { "X-GitHub-Event": "push" },
  gitea: { "X-Gitea-Event": "push" },
  gitlab: { "X-Gitlab-Event": "Push Hook" },
  bitbucket: { "X-Event-Key": "repo:push" },
};

export function Tester({ hook }: { hook: Schema<"Hook"> }) {
  const [forecast, setForecast] = useState<Schema<"Forecast">>();
  return (
    <>
      <Card title="Try a payload" actions={<span class="muted">It needs no signature, and nothing is stored</span>}>
        <Form<Schema<"DryRun">>
          draft={`tester ${hook.name}`}
          repeats
          fields={[
            { key: "body", label: "Payload", kind: "json", placeholder: '{\n  "ref": "refs/heads/main"\n}' },
            { key: "headers", label: "Headers", kind: "json", half: true },
            { key: "path", label: "Path", placeholder: "/backend", half: true },
          ]}
          initial={{ headers: EVENT_HEADERS[hook.scheme] }}
          submit="Test routes"
          onSubmit={async (body) => {
            setForecast(undefined);
            setForecast(await api.post("/hooks/{name}/dry-run", { path: { name: hook.name }, body }));
          }}
        />
      </Card>
      {forecast && (
        <>
          <Card title="What would happen">
            <Routing of={forecast} />
          </Card>
          <ValueCard title="The task" value={forecast.task} />
          <ValueCard title={`The run of ${forecast.workflow ?? ""}`} value={forecast.run} />
        </>
      )}
    </>
  );
}
