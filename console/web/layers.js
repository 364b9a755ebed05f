// Lays a directed graph out in columns, callers to the left of what they call.
// The result depends only on the set of edges, so the picture holds still.

/** @typedef {{ name: string, column: number, y: number, height: number, left: Stop[], right: Stop[] }} Stop */

/**
 * An edge that spans columns gets a nameless stop in each, so it passes between the boxes.
 * @template {{ from: string, to: string }} E
 * @param {E[]} edges none from a name to itself
 * @param {string[]} names
 * @param {{ box: number, lane: number }} heights the room that a box and a passing edge take
 */
export function layOut(edges, names, heights) {
  /** @type {(name: string, column: number) => Stop} */
  const stop = (name, column) => ({ name, column, y: 0, height: name ? heights.box : heights.lane, left: [], right: [] });
  const sorted = edges.toSorted((a, b) => (a.from + " " + a.to < b.from + " " + b.to ? -1 : 1));
  const boxes = new Map([...assignColumns(sorted, names.toSorted())].map(([name, column]) => [name, stop(name, column)]));
  const stops = [...boxes.values()];
  const routes = sorted.map((edge) => {
    const ends = /** @type {[Stop, Stop]} */ ([boxes.get(edge.from), boxes.get(edge.to)]);
    const backward = ends[0].column > ends[1].column;
    const [first, last] = backward ? [ends[1], ends[0]] : ends;
    const route = [first];
    for (let previous = first; previous !== last; ) {
      const next = previous.column + 1 === last.column ? last : stop("", previous.column + 1);
      if (next !== last) stops.push(next);
      previous.right.push(next);
      next.left.push(previous);
      route.push((previous = next));
    }
    return { edge, route, backward };
  });

  const columns = [...Map.groupBy(stops, (s) => s.column)].sort(([a], [b]) => a - b).map(([, column]) => column);
  for (const column of columns) settle(column, () => []);
  for (let pass = 0; pass < 6; pass++) {
    for (const column of columns.toReversed()) settle(column, (s) => (s.right.length ? s.right : s.left));
    for (const column of columns) settle(column, (s) => (s.left.length ? s.left : s.right));
  }
  const top = Math.min(...stops.map((s) => s.y - s.height / 2));
  for (const s of stops) s.y -= top;
  return { boxes: [...boxes.values()], routes, columns: columns.length, height: Math.max(...stops.map((s) => s.y + s.height / 2)) };
}

/**
 * Puts each name one column beyond its furthest caller. The edge that closes a cycle does not count.
 * @param {Array<{ from: string, to: string }>} edges
 * @param {string[]} names
 */
function assignColumns(edges, names) {
  const calls = Map.groupBy(edges, (edge) => edge.from);
  const called = new Set(edges.map((edge) => edge.to));
  const seen = new Set();
  /** @type {string[]} */
  const order = [];
  /** @param {string} name */
  function visit(name) {
    if (seen.has(name)) return;
    seen.add(name);
    for (const edge of calls.get(name) ?? []) visit(edge.to);
    order.unshift(name);
  }
  for (const name of [...names.filter((name) => !called.has(name)), ...names]) visit(name);

  const columns = new Map(names.map((name) => [name, 0]));
  order.forEach((name, i) => {
    for (const { to } of calls.get(name) ?? []) {
      if (order.indexOf(to) > i) columns.set(to, Math.max(columns.get(to) ?? 0, (columns.get(name) ?? 0) + 1));
    }
  });
  return columns;
}

/**
 * Moves each stop as near to the mean of its neighbours as the others allow.
 * Stops that would overlap form a group, which is centred on what its members want.
 * @param {Stop[]} column
 * @param {(stop: Stop) => Stop[]} neighbours
 */
function settle(column, neighbours) {
  for (const s of column) {
    const near = neighbours(s);
    if (near.length) s.y = near.reduce((sum, other) => sum + other.y, 0) / near.length;
  }
  column.sort((a, b) => a.y - b.y);
  /** @type {Array<{ members: Stop[], top: number, height: number }>} */
  const groups = [];
  for (const s of column) {
    let group = { members: [s], top: s.y - s.height / 2, height: s.height };
    for (let above; (above = groups.at(-1)) && above.top + above.height > group.top; groups.pop()) {
      const members = [...above.members, ...group.members];
      const top = (above.top * above.members.length + (group.top - above.height) * group.members.length) / members.length;
      group = { members, top, height: above.height + group.height };
    }
    groups.push(group);
  }
  for (let { members, top } of groups) {
    for (const s of members) {
      s.y = top + s.height / 2;
      top += s.height;
    }
  }
}
