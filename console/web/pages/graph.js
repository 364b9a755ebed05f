// The graph of which app calls which. graph-layout.js places its boxes.

import { get, queryString } from "../api.js";
import { h, svg } from "../dom.js";
import { count, latency, plural, rate } from "../format.js";
import { layOut } from "../graph-layout.js";
import { live } from "../live.js";
import { appLink, card, empty, errorRate, errorsLink, failing, heading, link, searchBox, table } from "../components.js";
import { wrap } from "../text-fit.js";

/** @import { Vertex } from "../graph-layout.js" */

const box = { width: 164, height: 50, gap: 120 };
// A name is never shortened, since similar names would look alike. Its further lines make its
// box taller. The font is the one that charts.css sets.
const title = { font: "600 13px", width: 130, lineHeight: 16 };
// A larger drawing would be illegible. The table below it lists more.
const maxApps = 28;
const maxEdges = 45;

/** @param {import("../live.js").View} view */
export function graph(view) {
  const focus = view.params.get("app") ?? "";
  let hovered = "";
  return [
    heading("Call graph", "Who has called whom under this leader. Choose an app to see only its calls.", searchBox(view, "Search apps")),
    live(view, () => get("/graph", { app: focus, search: view.params.get("search"), limit: 100, brief: true }), (/** @type {API.Graph} */ { edges, apps, total }, redraw) => {
      const back = focus && link("/graph" + queryString({ search: view.params.get("search") }), "Show all apps");
      if (!total) {
        if (view.params.has("search")) return card("", "", empty("No calls to or from an app that matches", "The search finds any part of an app's name. ", back));
        return card("", "", focus
          ? empty("No calls to or from that app", back)
          : empty("No app has called another yet", link("/apps", "Create two apps"), " and let one call the other, or ", link("/call", "try a call"), "."));
      }
      const drawn = edgesThatFit(edges);
      /** @param {string} name */
      function hover(name) {
        hovered = name;
        redraw();
      }
      return [
        card(drawn.length < total ? `The ${drawn.length} busiest of ${plural(total, "link")}` : plural(total, "link"),
          focus && [h("span", {}, "Around ", appLink(focus)), back],
          h("div", { class: "graph" }, drawGraph(drawn, apps, hovered, hover, focus)),
          h("p", { class: "legend" },
            h("span", {}, h("i", { class: "swatch accent" }), "Width shows calls per second"),
            h("span", {}, h("i", { class: "swatch bad" }), "5% or more fail"),
            h("span", {}, h("i", { class: "swatch idle" }), "No calls in the last 10 s"))),
        card(edges.length < total ? `The ${edges.length} busiest` : "Links", "", table(edges, (edge) => `${edge.from} ${edge.to}`,
          { title: "Caller", cell: (edge) => appLink(edge.from) },
          { title: "Called", cell: (edge) => appLink(edge.to) },
          { title: "Calls / s", number: true, cell: (edge) => rate(edge.recent?.calls_per_second) },
          { title: "Errors / s", number: true, cell: (edge) => errorRate(edge.recent, { app: edge.to, caller: edge.from }) },
          { title: "Calls", number: true, cell: (edge) => count(edge.calls) },
          { title: "Errors", number: true, cell: (edge) => errorsLink(edge.errors, { app: edge.to, caller: edge.from }, count(edge.errors)) })),
      ];
    }),
  ];
}

/**
 * Returns as many of the first edges as stay within maxApps and maxEdges.
 * @param {API.Edge[]} edges the busiest first
 */
function edgesThatFit(edges) {
  const names = new Set();
  for (const [i, edge] of edges.entries()) {
    names.add(edge.from).add(edge.to);
    if (names.size > maxApps || i === maxEdges) return edges.slice(0, i);
  }
  return edges;
}

/** @param {Vertex} vertex */
const leftOf = (vertex) => vertex.column * (box.width + box.gap);

/**
 * Returns the height at which the edge to far meets a box. Edges share the box's side
 * in the order of their far ends, so that they do not cross there.
 * @param {Vertex} vertex
 * @param {Vertex[]} side
 * @param {Vertex} far
 */
function attachmentY(vertex, side, far) {
  const order = side.toSorted((a, b) => a.y - b.y).indexOf(far);
  return vertex.y + (order - (side.length - 1) / 2) * Math.min(11, (box.height - 14) / side.length);
}

/**
 * @param {API.Edge[]} edges
 * @param {API.AppSummary[]} apps
 * @param {string} hovered the app under the pointer, whose edges stand out
 * @param {(name: string) => void} hover
 * @param {string} focus
 */
function drawGraph(edges, apps, hovered, hover, focus) {
  const names = [...new Set(edges.flatMap((edge) => [edge.from, edge.to]))];
  const pairs = new Set(edges.map((edge) => `${edge.from} ${edge.to}`));
  const titles = new Map(names.map((name) => [name, wrap(pairs.has(`${name} ${name}`) ? `${name} ↻` : name, title.font, title.width)]));
  /** @param {string} name */
  const heightOf = (name) => box.height + ((titles.get(name)?.length ?? 1) - 1) * title.lineHeight;
  const { boxes, routes, columns, height } = layOut(edges.filter((edge) => edge.from !== edge.to), names, { box: (name) => heightOf(name) + 28, edge: 22 });
  const maxRate = Math.max(...edges.map((edge) => edge.recent?.calls_per_second ?? 0));
  const highlighted = names.includes(hovered) ? hovered : "";

  const lines = routes.map(({ edge, route, backward }) => {
    // Two apps that call each other have one route, so each direction keeps to its side.
    const offset = pairs.has(`${edge.to} ${edge.from}`) ? (backward ? 10 : -2) : 0;
    const hops = route.slice(1).map((to, i) => {
      const from = /** @type {Vertex} */ (route[i]);
      const [x1, x2] = [leftOf(from) + box.width + (backward && !i ? 8 : 0), leftOf(to) - (!backward && to.name ? 8 : 0)];
      return { x1, x2, y1: attachmentY(from, from.right, to) + offset, y2: attachmentY(to, to.left, from) + offset };
    });
    const [first, last] = /** @type {[typeof hops[0], typeof hops[0]]} */ ([hops[0], hops.at(-1)]);
    const calls = edge.recent?.calls_per_second ?? 0;
    const near = highlighted === edge.from || highlighted === edge.to;
    const labelled = highlighted === edge.to ? last : first;
    return svg("g", { "data-key": `${edge.from} ${edge.to}`, class: `edge ${failing(edge.recent) ? "bad" : calls ? "accent" : "idle"} ${highlighted && !near ? "faded" : ""}` },
      svg("title", {}, `${edge.from} calls ${edge.to}: ${rate(edge.recent?.calls_per_second)} a second`),
      svg("path", {
        class: "edge-line", "stroke-width": calls ? (1.25 + 5 * Math.sqrt(calls / maxRate)).toFixed(1) : 1.25,
        d: hops.map(({ x1, y1, x2, y2 }, i) => `${i ? "L" : "M"}${x1},${y1}C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`).join(""),
      }),
      svg("path", { class: "arrow", d: backward ? `M${first.x1 - 8},${first.y1}l9,-5v10z` : `M${last.x2 + 8},${last.y2}l-9,-5v10z` }),
      calls > 0 && (near || edges.length <= 3) && svg("text", { x: (labelled.x1 + labelled.x2) / 2, y: (labelled.y1 + labelled.y2) / 2 + 4 }, `${rate(calls)}/s`));
  });

  const nodes = boxes.map((vertex) => {
    const { name } = vertex;
    const app = apps.find((app) => app.name === name);
    const recent = app?.recent;
    const near = highlighted === name || pairs.has(`${highlighted} ${name}`) || pairs.has(`${name} ${highlighted}`);
    const note = recent?.calls_per_second ? `${rate(recent.calls_per_second)}/s · p99 ${latency(recent.p99_ms)}` : app?.online ? `${count(app.online)} online` : "offline";
    return svg("a", {
      "data-key": name, href: "#/graph" + queryString({ app: name === focus ? "" : name }), transform: `translate(${leftOf(vertex)} ${vertex.y - heightOf(name) / 2})`,
      class: `node ${name === focus ? "focus" : ""} ${highlighted && !near ? "faded" : ""}`,
      onpointerenter: () => hover(name), onpointerleave: () => hover(""), onfocus: () => hover(name), onblur: () => hover(""),
    },
    svg("title", {}, name),
    svg("rect", { width: box.width, height: heightOf(name), rx: 9 }),
    svg("circle", { class: app?.banned || failing(recent ?? null) ? "bad" : app?.online ? "good" : "plain", cx: 16, cy: 17, r: 4 }),
    svg("text", { class: "title" }, titles.get(name)?.map((line, i) => svg("tspan", { x: 27, y: 21.5 + i * title.lineHeight }, line))),
    svg("text", { x: 12, y: heightOf(name) - 11 }, app?.banned ? "banned" : note));
  });

  // The drawing shrinks to fit its card. The spacer stops that at three quarters of
  // its size, where it is still legible, and then the card scrolls.
  const width = columns * (box.width + box.gap) - box.gap + 8;
  return [
    svg("svg", { class: "spacer", width: Math.round(0.75 * width), height: 0 }),
    svg("svg", { class: "drawing", viewBox: `-4 0 ${width} ${height}`, width, role: "group", "aria-label": "Who calls whom" }, lines, nodes),
  ];
}
