import { api, type Schema } from "../api/client";
import { useGet, useLoad, usePaged } from "../api/queries";
import { DeleteButton, type Deleter } from "../forms/editor";
import { withQuery, type PageProps } from "../lib/location";
import { Copyable } from "../ui/Copy";
import { Await, Card, Facts, Notice, Page, Split } from "../ui/layout";
import { Named, PagedTable } from "../ui/Table";
import { Time } from "../ui/values";
import { SkillContent } from "./SkillContent";

type Skill = Schema<"Skill">;

const deleter: Deleter<Skill, object> = {
  noun: "skill",
  load: (path) => api.get("/skills/{name}", { path }),
  read: ({ digest }) => ({ digest }),
  remove: (target) => api.delete("/skills/{name}", target),
  warning: "All of its versions go with it.",
};

function Manifest({ outline: { digest, manifest } }: { outline: Schema<"SkillOutline"> }) {
  return (
    <Card title="Details">
      <Facts
        of={{
          "Changes things": manifest.mutates === false ? "No" : "It may",
          Entrypoints: Object.keys(manifest.entrypoints ?? {}).join(", "),
          Uses: manifest.uses?.join(", "),
          Tools: manifest.tools?.join(", "),
          Secrets: manifest.secrets?.join(", "),
          Digest: <Copyable text={digest} what="digest" />,
        }}
      />
    </Card>
  );
}

function Versions({ skill: { name, digest: current } }: { skill: Skill }) {
  return (
    <Card title="Versions" flush>
      <PagedTable
        page={usePaged("/skills/{name}/versions", { path: { name }, query: { limit: 10 } })}
        href={({ digest }) => withQuery({ version: digest })}
        columns={[
          {
            title: "Digest",
            main: true,
            cell: ({ digest }) => <Named name={digest.slice(7, 19)} note={digest === current && "current"} />,
          },
          { title: "Pushed", right: true, cell: ({ created_at }) => <Time at={created_at} /> },
        ]}
        empty={null}
      />
    </Card>
  );
}

function Detail({ skill, digest }: { skill: Skill; digest: string }) {
  const { name } = skill;
  const content = useLoad(digest, (signal) =>
    api.get("/skills/{name}/versions/{digest}", { path: { name, digest }, signal }),
  );
  return (
    <Page
      title={name}
      under="skills"
      about={skill.description}
      actions={<DeleteButton editor={deleter} resource={skill} />}
    >
      {digest !== skill.digest && <Notice tone="warn">This is an earlier version.</Notice>}
      <Split
        aside={
          <>
            {content.data && <Manifest outline={content.data.outline} />}
            <Versions skill={skill} />
          </>
        }
      >
        <Await for={content}>{(version) => <SkillContent skill={version} />}</Await>
      </Split>
    </Page>
  );
}

export function SkillPage({ id: name, query }: PageProps) {
  const asked = /^sha256:\w+$/.exec(query.get("version") ?? "")?.[0];
  return (
    <Await for={useGet("/skills/{name}", { path: { name } })}>
      {(skill) => <Detail skill={skill} digest={asked ?? skill.digest} />}
    </Await>
  );
}
