export const NODE = { width: 168, height: 52 };
const GAP = { x: 44, y: 16 };

interface Slot {
  /** Absent where an edge only passes through a column. */
  id?: string;
  before: Slot[];
  x: number;
  y: number;
}

/**
 * Puts each step in the column after the last that it needs. An edge that spans columns gets a slot of its own in
 * each, so it never runs behind a step.
 */
export function layOut(steps: Record<string, { needs: string[] }>) {
  const columns: Slot[][] = [];
  const trails = new Map<string, Slot[]>();
  const pitch = NODE.width + GAP.x;

  const add = (column: number, before: Slot[], id?: string) => {
    const slot = { id, before, x: column * pitch, y: 0 };
    (columns[column] ??= []).push(slot);
    return slot;
  };
  /** A step's slots by column: its own first, and then those that carry its edges onward. */
  const trailOf = (id: string): Slot[] => {
    const known = trails.get(id);
    if (known) return known;
    const needed = (steps[id]?.needs ?? []).map(trailOf);
    const column = Math.max(0, ...needed.map((trail) => trail.findIndex(Boolean) + 1));
    for (const trail of needed) while (trail.length < column) trail.push(add(trail.length, trail.slice(-1)));
    const trail: Slot[] = [];
    trail[column] = add(
      column,
      needed.flatMap((other) => other[column - 1] ?? []),
      id,
    );
    trails.set(id, trail);
    return trail;
  };
  Object.keys(steps).forEach(trailOf);

  // Each slot goes as near as it can to the middle of what leads to it, which keeps crossings few.
  const ideal = ({ before }: Slot) => before.reduce((total, { y }) => total + y / before.length, 0);
  for (const column of columns) {
    let free = 0;
    for (const slot of column.sort((a, b) => ideal(a) - ideal(b))) {
      slot.y = Math.max(free, ideal(slot));
      free = slot.y + NODE.height + GAP.y;
    }
  }

  const slots = columns.flat();
  const middle = NODE.height / 2;
  const edgeTo = (to: Slot) => (from: Slot) => {
    const bend = to.x - GAP.x / 2;
    return `M${to.x - GAP.x} ${from.y + middle}C${bend} ${from.y + middle} ${bend} ${to.y + middle} ${to.x} ${to.y + middle}${to.id ? "" : `h${NODE.width}`}`;
  };
  return {
    nodes: slots.flatMap(({ id, x, y }) => (id ? { id, x, y } : [])),
    edges: slots.flatMap((slot) => slot.before.map(edgeTo(slot))).join(""),
    width: columns.length * pitch - GAP.x,
    height: slots.reduce((lowest, { y }) => Math.max(lowest, y), 0) + NODE.height,
  };
}
