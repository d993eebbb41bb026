import type { DiffFile } from "./model";

/** Only a name counts. A comment that says “generated” would let any change fold itself away. */
const GENERATED = [
  /(^|\/)(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum|packages\.lock\.json|Package\.resolved)$/,
  /\.(lock|lockfile|snap|map)$/,
  /\.min\.(js|css)$/,
  /(\.pb\.(go|cc|h)|_pb2(_grpc)?\.pyi?|\.generated\.\w+|\.g\.dart)$/,
  /(^|\/)(dist|node_modules|__generated__)\//,
];

export const isGenerated = ({ path, remarks }: DiffFile) =>
  !remarks.includes("Malformed") && GENERATED.some((pattern) => pattern.test(path));
