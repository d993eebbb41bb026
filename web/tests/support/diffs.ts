import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { crc32, deflateSync } from "node:zlib";
import { ENV, run } from "./server";

/** Files by their paths. Null deletes one. */
export type Files = Record<string, string | Buffer | null>;

/** Real git's diff between two states of a new repository, in the form that a runner uploads. */
export async function gitDiff(folder: string, before: Files, after: Files): Promise<string> {
  const cwd = join(folder, "repository");
  rmSync(cwd, { recursive: true, force: true });
  mkdirSync(cwd);
  const env = { PATH: ENV.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  const git = async (...args: string[]) => (await run("git", args, { cwd, env, maxBuffer: 2 ** 26 })).stdout;
  const treeOf = async (files: Files) => {
    for (const [path, content] of Object.entries(files)) {
      mkdirSync(dirname(join(cwd, path)), { recursive: true });
      if (content === null) rmSync(join(cwd, path));
      else writeFileSync(join(cwd, path), content);
    }
    await git("add", "--all");
    return (await git("write-tree")).trim();
  };
  await git("init", "--quiet");
  const base = await treeOf(before);
  const patch = await git(
    "diff-tree",
    "--patch",
    "--binary",
    "--full-index",
    "--find-renames",
    base,
    await treeOf(after),
  );
  return `base-commit: ${base}\n\n${patch}`;
}

/** A square image of one colour. */
export function png(side: number, [red, green, blue]: [number, number, number]): Buffer {
  const number = (value: number) => Buffer.from(new Uint32Array([value]).buffer).reverse();
  const chunk = (name: string, data: Buffer) => {
    const named = Buffer.concat([Buffer.from(name), data]);
    return Buffer.concat([number(data.length), named, number(crc32(named))]);
  };
  const row = Buffer.concat([Buffer.alloc(1), Buffer.alloc(side * 3, Buffer.from([red, green, blue]))]);
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    chunk("IHDR", Buffer.concat([number(side), number(side), Buffer.from([8, 2, 0, 0, 0])])),
    chunk("IDAT", deflateSync(Buffer.alloc(row.length * side, row))),
    chunk("IEND", Buffer.alloc(0)),
  ]);
}

export const numbered = (count: number, line: (number: number) => string) =>
  Array.from({ length: count }, (_, index) => `${line(index + 1)}\n`).join("");
