// The charts of calls, errors and latency. They scale with their box, and share
// one cursor, which the pointer or the arrow keys move.

import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { timeOfDay, latency, rate, unknown } from "./format.js";
import { live } from "./live.js";
import { button, card } from "./components.js";
import { shorten, textWidth } from "./text-fit.js";

/** @typedef {{ label: string, tone: string, pick: (point: API.Rates) => number | null }} Line */
/** @typedef {{ title: string, format: typeof rate, lines: Line[], filled?: boolean }} Chart */

/** @type {Chart[]} */
const charts = [
  { title: "Calls / s", format: rate, filled: true, lines: [{ label: "", tone: "accent", pick: (p) => p.calls_per_second }] },
  { title: "Errors / s", format: rate, filled: true, lines: [{ label: "", tone: "bad", pick: (p) => p.errors_per_second }] },
  { title: "Latency", format: latency, lines: [{ label: "p99", tone: "violet", pick: (p) => p.p99_ms }, { label: "p50", tone: "teal", pick: (p) => p.p50_ms }] },
];

/** @type {Record<API.History["range"], { label: string, tick: number }>} */
const ranges = { "5m": { label: "5 min", tick: 60e3 }, "15m": { label: "15 min", tick: 180e3 }, "1h": { label: "1 hour", tick: 900e3 } };

// The font of a leader's label, as charts.css sets it, and the pixels between that and its mark.
const labelFont = "500 11px";
const labelGap = 5;

/** @type {string | null} The range that was shown last, which a page takes if its URL has none. */
let lastRange = null;

/**
 * Returns the card with all three charts, for one app or for the whole cluster.
 * @param {import("./live.js").View} view
 * @param {string} [app]
 */
export function trafficCharts(view, app) {
  /** @type {number | undefined} */
  let cursor;
  if (lastRange && !view.params.has("range")) view.set({ range: lastRange });
  async function load() {
    const range = view.params.get("range");
    if (range && Object.hasOwn(ranges, range)) lastRange = range;
    return get("/history", { app, range });
  }

  // How many labels fit depends on the width of the first plot, which is known only once it is drawn.
  let plotWidth = 0;
  let redrawLabels = () => {};
  const resizes = new ResizeObserver(() => {
    plotWidth = element.querySelector(".plot")?.clientWidth ?? 0;
    redrawLabels();
  });

  const element = live(view, load, (/** @type {API.History} */ history, redraw, stale) => {
    redrawLabels = redraw;
    const last = history.points.length - 1;
    /** @param {number} [index] */
    function move(index) {
      cursor = index === undefined ? index : Math.max(0, Math.min(last, Math.floor(index)));
      redraw();
    }
    const controls = {
      tabindex: 0,
      role: "img",
      onpointermove(/** @type {PointerEvent & { currentTarget: Element }} */ event) {
        const box = event.currentTarget.getBoundingClientRect();
        move(((event.clientX - box.left) / box.width) * history.points.length);
      },
      onkeydown(/** @type {KeyboardEvent} */ event) {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (step) move((cursor ?? last) + step * (event.shiftKey ? 10 : 1));
      },
      onpointerleave: () => move(),
      onblur: () => move(),
    };
    const choices = Object.entries(ranges).map(([range, { label }]) =>
      button(label, () => view.set({ range }), { "aria-pressed": String(range === history.range) }));
    const shown = cursor === undefined ? (stale ? null : history.current) : history.points[cursor];
    return card("Traffic", [
      cursor !== undefined && h("span", { class: "cursor-time" }, timeOfDay(Date.parse(history.start) + cursor * history.step_seconds * 1000)),
      h("div", { class: "tabs" }, choices),
    ], h("div", { class: "charts" }, charts.map((chart, i) => draw(chart, history, shown, cursor, controls, i === 0 ? plotWidth : 0))),
    svg("svg", { class: "hatching", "aria-hidden": "true" },
      svg("pattern", { id: "hatching", width: 8, height: 8, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" }, svg("line", { y2: 8 }))),
    h("p", { class: "legend" }, h("span", {}, h("i", { class: "swatch gap" }), "No figures on this node"), h("span", {}, h("i", { class: "swatch change" }), "New leader")));
  });
  resizes.observe(element);
  view.signal.addEventListener("abort", () => resizes.disconnect());
  return element;
}

/** @param {number} share */
const percentOf = (share) => `${(100 * share).toFixed(2)}%`;

/**
 * Returns a round number at or above largest. Its half is round too, for the middle grid line.
 * @param {number} largest
 */
function axisMaximum(largest) {
  if (largest <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(largest));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((n) => n * power >= largest) ?? 10);
}

/**
 * Returns each run of consecutive indexes that pass the test, as [first, after the last].
 * @template T
 * @param {T[]} values
 * @param {(value: T) => boolean} test
 */
function runsOf(values, test) {
  /** @type {Array<[number, number]>} */
  const found = [];
  values.forEach((value, i) => {
    if (!test(value)) return;
    const open = found.at(-1);
    if (open?.[1] === i) open[1]++;
    else found.push([i, i + 1]);
  });
  return found;
}

/**
 * Draws a mark for each change of leader, and names the leaders that there is room for.
 * The labels are placed from the right, so the last always names the latest leader.
 * @param {API.LeaderChange[]} changes oldest first
 * @param {(time: number) => number} shareAt gives a time's place on the axis, from 0 to 1
 * @param {number} width of the plot in pixels, or 0 for no labels
 */
function leaderMarks(changes, shareAt, width) {
  let freeUpTo = width;
  return changes.toReversed().map((change, i) => {
    const share = Math.min(1, shareAt(Date.parse(change.at)));
    const x = share * width;
    const text = width > 0 ? `${shorten(change.leader, labelFont, width / 2 - 50)} leads` : "";
    const room = textWidth(text, labelFont) + labelGap;
    // A label goes before its mark. Only the latest has nothing after it, and can go there instead.
    const after = i === 0 && x < room;
    const labelled = width > 0 && (after || room <= x && x <= freeUpTo);
    if (labelled) freeUpTo = x - (after ? 0 : room) - labelGap;
    return svg("g", { class: "change" },
      svg("title", {}, `${change.leader} became the leader in term ${change.term}, at ${timeOfDay(change.at)}`),
      svg("line", { x1: percentOf(share), x2: percentOf(share), y1: labelled ? -12 : 0, y2: "100%" }),
      labelled && svg("text", { class: after && "after", x: percentOf(share), dx: after ? labelGap : -labelGap, y: -5 }, text));
  }).reverse();
}

/**
 * Draws one chart.
 * @param {Chart} chart
 * @param {API.History} history
 * @param {API.Rates | null | undefined} shown the values for its caption
 * @param {number | undefined} cursor
 * @param {import("./dom.js").Props} controls
 * @param {number} labelWidth the pixels that the names of leaders have
 */
function draw({ title, format, lines, filled }, { points, start, step_seconds, range, leader_changes }, shown, cursor, controls, labelWidth) {
  const n = points.length;
  const begin = Date.parse(start);
  const length = n * step_seconds * 1000;
  const series = lines.map((line) => ({ ...line, values: points.map((point) => point && line.pick(point)) }));
  const known = series.flatMap(({ values }) => values).filter((value) => value !== null);
  const top = axisMaximum(Math.max(0, ...known));
  /** @param {number} time */
  const shareAt = (time) => (time - begin) / length;

  const shapes = series.flatMap(({ values, tone }) => runsOf(values, (value) => value !== null).flatMap(([from, to]) => {
    const ys = values.slice(from, to).map((value) => (100 - (100 * (value ?? 0)) / top).toFixed(1));
    const path = `M${from},${ys[0]}${ys.map((y, i) => `L${from + i + 0.5},${y}`).join("")}H${to}`;
    return [filled && svg("path", { class: `area ${tone}`, d: `${path}V100H${from}Z` }), svg("path", { class: `line ${tone}`, d: path })];
  }));

  const { tick } = ranges[range];
  const ticks = [];
  for (let time = Math.ceil(begin / tick) * tick; time < begin + 0.96 * length; time += tick) {
    ticks.push(svg("text", { class: "time", x: percentOf(shareAt(time)), y: "100%", dy: 19 }, timeOfDay(time).slice(0, 5)));
  }

  const readings = lines.map(({ label, tone, pick }) => ({ label, tone, text: format(shown && pick(shown)) }));
  return h("figure", { class: "chart" },
    h("figcaption", {}, h("span", {}, title), readings.map(({ label, tone, text }) =>
      h("span", { class: "reading" }, h("i", { class: `swatch ${tone}` }), label, h("b", {}, text)))),
    h("div", { class: "plot", "aria-label": `${title}: ${readings.map(({ label, text }) => `${label} ${text}`).join(", ")}`, ...controls },
      svg("svg", {},
        runsOf(points, (point) => !point).map(([from, to]) => svg("rect", { class: "gap", x: percentOf(from / n), width: percentOf((to - from) / n), height: "100%" })),
        [0, 0.5, 1].map((share) => svg("g", { class: "level" },
          svg("line", { x2: "100%", y1: percentOf(share), y2: percentOf(share) }),
          svg("text", { x: -8, y: percentOf(share), dy: 4 }, known.length ? format(top * (1 - share)) : unknown))),
        ticks,
        svg("svg", { viewBox: `0 0 ${n} 100`, preserveAspectRatio: "none" }, shapes),
        leaderMarks(leader_changes, shareAt, labelWidth),
        cursor !== undefined && svg("line", { class: "cursor", x1: percentOf((cursor + 0.5) / n), x2: percentOf((cursor + 0.5) / n), y2: "100%" }))));
}
