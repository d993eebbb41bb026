/** Sizes along the flow, as x, and across it, as y. */
const RIGHTWARD = { NODE: { x: 168, y: 52 }, GAP: { x: 44, y: 16 } };
const DOWNWARD = { NODE: { x: 52, y: 158 }, GAP: { x: 24, y: 8 } };

interface Slot {
  /** Absent where an edge only passes through a column. */
  id?: string;
  before: Slot[];
  x: number;
  y: number;
}

/**
 * Puts each step in the column after the last that it needs. An edge that spans columns gets a slot of its own in
 * each, so it never runs behind a step. With `downward`, the result is turned so that columns are rows.
 */
export function layOut(steps: Record<string, { needs: string[] }>, downward: boolean) {
  const { NODE, GAP } = downward ? DOWNWARD : RIGHTWARD;
  const columns: Slot[][] = [];
  const trails = new Map<string, Slot[]>();
  const pitch = NODE.x + GAP.x;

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
      free = slot.y + NODE.y + GAP.y;
    }
  }

  const slots = columns.flat();
  const turn = (x: number, y: number) => (downward ? { x: y, y: x } : { x, y });
  const point = (x: number, y: number) => Object.values(turn(x, y + NODE.y / 2)).join(" ");
  const edgeTo = (to: Slot) => (from: Slot) => {
    const bend = to.x - GAP.x / 2;
    const curve = `M${point(to.x - GAP.x, from.y)}C${point(bend, from.y)} ${point(bend, to.y)} ${point(to.x, to.y)}`;
    return to.id ? curve : `${curve}L${point(to.x + NODE.x, to.y)}`;
  };
  return {
    nodes: slots.flatMap(({ id, x, y }) => (id ? { id, ...turn(x, y) } : [])),
    edges: slots.flatMap((slot) => slot.before.map(edgeTo(slot))).join(""),
    node: turn(NODE.x, NODE.y),
    size: turn(columns.length * pitch - GAP.x, slots.reduce((lowest, { y }) => Math.max(lowest, y), 0) + NODE.y),
  };
}
