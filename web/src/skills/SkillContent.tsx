import type { Schema } from "../api/client";
import { Folded } from "../viewers/Value";

/** Each file of a skill, folded. Without a prefix for their names, its instructions are open. */
export function SkillContent({
  skill: { outline, bundle },
  prefix = "",
}: {
  skill: Schema<"SkillContent">;
  prefix?: string;
}) {
  return (
    <>
      {outline.files.map(({ path, digest }) => (
        <Folded
          key={digest + path}
          title={prefix + path}
          value={bundle.files?.[path] ?? `Not text: ${digest}`}
          open={prefix + path === "SKILL.md"}
        />
      ))}
    </>
  );
}
