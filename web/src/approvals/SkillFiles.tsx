import { useEffect } from "preact/hooks";
import { api, type Schema } from "../api/client";
import { useLoad } from "../api/queries";
import { dig } from "../lib/json";
import { Await } from "../ui/layout";
import { Folded } from "../viewers/Value";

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
  onShown: (digest: string) => void;
}

/** The files of the skills that a waiting task would run. */
export function SkillFiles({ taskId, pins, onShown }: Props) {
  const skills = useLoad(taskId, (signal) => Promise.all(pins.map((pin) => readPinned(taskId, pin, signal))));
  const { data } = skills;
  useEffect(() => data?.forEach(({ outline }) => onShown(outline.digest)), [data, onShown]);
  return (
    <Await for={skills}>
      {(all) =>
        all.flatMap(({ outline, bundle }) =>
          outline.files.map(({ path, digest }) => (
            <Folded
              key={`${outline.name}/${path}`}
              title={`${outline.name}/${path}`}
              value={bundle.files?.[path] ?? `Not text: ${digest}`}
            />
          )),
        )
      }
    </Await>
  );
}
