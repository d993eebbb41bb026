import { useEffect, useState } from "preact/hooks";
import { api, type Schema } from "../api/client";
import { useLoad } from "../api/queries";
import { dig } from "../lib/json";
import { SkillContent } from "../skills/SkillContent";
import { Await } from "../ui/layout";
import { Unshown } from "../viewers/Unshown";

type Pin = Schema<"SkillPin">;

/** The skills that a task's approval binds. */
export const pinsOf = ({ kind, content }: Schema<"Approval">) =>
  kind === "task" ? ((dig(content, "skills") ?? []) as Pin[]) : [];

async function readPinned(id: string, { name, digest }: Pin, signal: AbortSignal) {
  const skill = await api.get("/tasks/{id}/skills/{name}", { path: { id, name }, signal });
  if (skill.outline.digest !== digest) throw new Error(`The skill ${name} has changed since this was asked.`);
  return skill;
}

interface Props {
  taskId: string;
  pins: Pin[];
  onShown: (digest: string, isShown: boolean) => void;
}

/** The files of the skills that a waiting task would run. */
export function SkillFiles({ taskId, pins, onShown }: Props) {
  const skills = useLoad(taskId, (signal) => Promise.all(pins.map((pin) => readPinned(taskId, pin, signal))));
  const { data } = skills;
  const binary = data?.flatMap(({ outline, bundle }) =>
    outline.files
      .filter(({ path }) => bundle.files?.[path] === undefined)
      .map(({ path }) => `${outline.name}/${path} is binary`),
  );
  const [accepted, setAccepted] = useState(false);
  const isShown = accepted || !binary?.length;
  useEffect(() => data?.forEach(({ outline }) => onShown(outline.digest, isShown)), [data, isShown, onShown]);
  return (
    <Await for={skills}>
      {(all) => (
        <>
          <Unshown parts={binary ?? []} accepted={accepted} onAccept={setAccepted} />
          {all.map((skill) => (
            <SkillContent key={skill.outline.name} skill={skill} prefix={`${skill.outline.name}/`} />
          ))}
        </>
      )}
    </Await>
  );
}
