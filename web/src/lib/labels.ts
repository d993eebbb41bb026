export const labelsOf = (labels: Record<string, string>) =>
  Object.entries(labels).map(([name, value]) => `${name}:${value}`);

/** Reads labels that are written as `name:value`. It throws on one that a map could not hold. */
export function labelMap(labels: string[]): Record<string, string> {
  const map = new Map<string, string>();
  for (const label of labels) {
    const [, name, value = ""] = /^([^:]+):(.*)$/s.exec(label) ?? [];
    if (!name) throw new Error(`The label “${label}” is not written as name:value.`);
    if (map.has(name)) throw new Error(`The label “${name}” is given twice.`);
    map.set(name, value);
  }
  return Object.fromEntries(map);
}
