// A layered layout of a directed graph: columns, with callers to the left of what
// they call. The result depends only on the set of edges, so a refresh moves nothing.

/** @typedef {{ name: string, column: number, y: number, height: number, left: Vertex[], right: Vertex[] }} Vertex */

/**
 * Places a box for each name, and routes each edge. An edge that spans several columns
 * gets a nameless dummy vertex in each, so that it passes between the boxes.
 * @template {{ from: string, to: string }} E
 * @param {E[]} edges none from a name to itself
 * @param {string[]} names
 * @param {{ box: (name: string) => number, edge: number }} heights the room that a box and a passing edge take
 */
export function layOut(edges, names, heights) {
  /** @type {(name: string, column: number) => Vertex} */
  const vertex = (name, column) => ({ name, column, y: 0, height: name ? heights.box(name) : heights.edge, left: [], right: [] });
  const sorted = edges.toSorted((a, b) => (a.from + " " + a.to < b.from + " " + b.to ? -1 : 1));
  const boxes = new Map([...assignColumns(sorted, names.toSorted())].map(([name, column]) => [name, vertex(name, column)]));
  const vertices = [...boxes.values()];
  const routes = sorted.map((edge) => {
    const ends = /** @type {[Vertex, Vertex]} */ ([boxes.get(edge.from), boxes.get(edge.to)]);
    const backward = ends[0].column > ends[1].column;
    const [first, last] = backward ? [ends[1], ends[0]] : ends;
    const route = [first];
    for (let previous = first; previous !== last; ) {
      const next = previous.column + 1 === last.column ? last : vertex("", previous.column + 1);
      if (next !== last) vertices.push(next);
      previous.right.push(next);
      next.left.push(previous);
      route.push(next);
      previous = next;
    }
    return { edge, route, backward };
  });

  const columns = [...Map.groupBy(vertices, (v) => v.column)].sort(([a], [b]) => a - b).map(([, column]) => column);
  for (const column of columns) placeColumn(column, () => []);
  // Sweeping back and forth pulls connected vertices level, which removes most crossings.
  for (let pass = 0; pass < 6; pass++) {
    for (const column of columns.toReversed()) placeColumn(column, (v) => (v.right.length ? v.right : v.left));
    for (const column of columns) placeColumn(column, (v) => (v.left.length ? v.left : v.right));
  }
  const top = Math.min(...vertices.map((v) => v.y - v.height / 2));
  for (const v of vertices) v.y -= top;
  return { boxes: [...boxes.values()], routes, columns: columns.length, height: Math.max(...vertices.map((v) => v.y + v.height / 2)) };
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
 * Moves each vertex as near to the mean of its neighbours as the others allow.
 * Vertices that would overlap form a group, which is centred on what its members want.
 * @param {Vertex[]} column
 * @param {(vertex: Vertex) => Vertex[]} neighbours
 */
function placeColumn(column, neighbours) {
  for (const v of column) {
    const near = neighbours(v);
    if (near.length) v.y = near.reduce((sum, other) => sum + other.y, 0) / near.length;
  }
  column.sort((a, b) => a.y - b.y);
  /** @type {Array<{ members: Vertex[], top: number, height: number }>} */
  const groups = [];
  for (const v of column) {
    let group = { members: [v], top: v.y - v.height / 2, height: v.height };
    for (let above = groups.at(-1); above && above.top + above.height > group.top; above = groups.at(-1)) {
      groups.pop();
      const members = [...above.members, ...group.members];
      const top = (above.top * above.members.length + (group.top - above.height) * group.members.length) / members.length;
      group = { members, top, height: above.height + group.height };
    }
    groups.push(group);
  }
  for (let { members, top } of groups) {
    for (const v of members) {
      v.y = top + v.height / 2;
      top += v.height;
    }
  }
}
