// The line charts, one batch's lanes on a timeline, and the bars of lag.

import { clock, element, exact, note, show, span } from "./text.js";

const HEIGHT = 130;
const MARGIN = { left: 52, right: 6, top: 8, bottom: 18 };
const PHASES = ["wait", "open", "fetch", "decode", "query", "write", "commit"];
const MAX_LANES_SHOWN = 300;
const MAX_BARS = 125;
// Less than this before a lane is sent is only the journal's write.
const QUEUED_MS = 250;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Points are [time in ms, value], oldest first.
export function lineChart(id, points, format) {
  if (points.length === 0) return show(id, note("Nothing yet."));
  const width = document.getElementById(id).clientWidth;
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const peak = Math.max(...points.map(([, value]) => value));
  // A burst is cut off, so that it does not flatten the usual values.
  const usual = points.map(([, value]) => value).filter(Boolean).sort((a, b) => a - b);
  const top = Math.min(peak, Math.max(4 * (usual[Math.floor((usual.length - 1) / 2)] ?? 0), points.at(-1)[1])) || 1;
  const [right, floor] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => right - ((last - time) / (last - first || 1)) * (right - MARGIN.left);
  const y = (value) => floor - Math.min(value / top, 1) * (floor - MARGIN.top);
  const path = points.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  const rules = [0, top / 2, top].flatMap((value) => [
    shape("line", { class: "rule", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  show(id, shape(
    "svg",
    { height: HEIGHT, role: "img", "aria-label": `now ${format(points.at(-1)[1])}, at most ${format(peak)}` },
    ...rules,
    shape("polygon", { class: "area", points: `${x(first)},${floor} ${path} ${right},${floor}` }),
    shape("polyline", { class: "line", points: path }),
    shape("circle", { class: "dot", cx: right, cy: y(points.at(-1)[1]), r: 2.5 }),
    shape("text", { x: MARGIN.left, y: HEIGHT - 3 }, clock(first)),
    shape("text", { x: right, y: HEIGHT - 3, "text-anchor": "end" }, clock(last)),
    shape("text", { x: (MARGIN.left + right) / 2, y: HEIGHT - 3, "text-anchor": "middle" }, peak > top ? `peak ${format(peak)}` : ""),
  ));
}

// `dueMs` is when the lane could have been sent: at the batch's start, or at the end of its last attempt.
function laneRow(lane, dueMs, localities, totalMs) {
  const width = (node, milliseconds, of) => Object.assign(node.style, { width: `${(100 * milliseconds) / of}%` });
  const [queued, bar] = [element("div", { className: "queued" }), element("div", { className: `attempt ${lane.end}` })];
  queued.style.marginLeft = `${(100 * dueMs) / totalMs}%`;
  width(queued, lane.start_ms - dueMs, totalMs);
  width(bar, lane.duration_ms, totalMs);
  const times = [["waiting for an executor", lane.start_ms - dueMs]];
  for (const phase of lane.end === "done" ? PHASES : []) {
    times.push([phase, lane.phases[phase] / 1000]);
    width(bar.appendChild(element("div", { className: phase })), lane.phases[phase] / 1000, lane.duration_ms);
  }
  const said = times.filter(([name, ms]) => ms >= (PHASES.includes(name) ? lane.duration_ms / 100 : QUEUED_MS));
  const words = said.map(([name, milliseconds]) => `${name} ${span(milliseconds)}`);
  if (lane.end !== "done") words.push(`${lane.end} after ${span(lane.duration_ms)}`, lane.error);
  const facts = [`stage ${lane.stage}`, `lane ${lane.lane}`];
  if (lane.stage === 0) facts.push([...(localities.get(lane.lane) ?? [])].join("/"));
  if (lane.attempt > 1) facts.push(`attempt ${lane.attempt}`);
  const label = (className, parts) => element("span", { className }, parts.filter(Boolean).join(" · "));
  const track = element("div", { className: "track" }, queued, bar);
  return element("div", { className: "lane" }, label("who", [lane.executor]), label("what", facts), track, label("times", words));
}

export function timeline(batch) {
  if (!batch) return show("timeline", note("No batch has run yet."));
  show("timeline-title", `Lanes of batch ${batch.batch}: ${exact(batch.input_rows)} rows in ${span(batch.duration_ms)}`);
  const localities = new Map();
  for (const task of batch.tasks) localities.set(task.lane, (localities.get(task.lane) ?? new Set()).add(task.locality));
  const totalMs = Math.max(batch.duration_ms, ...batch.lanes.map((lane) => lane.start_ms + lane.duration_ms)) || 1;
  const longest = batch.lanes.toSorted((a, b) => b.duration_ms - a.duration_ms).slice(0, MAX_LANES_SHOWN);
  longest.sort((a, b) => a.executor.localeCompare(b.executor, "en", { numeric: true }) || a.stage - b.stage || a.start_ms - b.start_ms);
  const dueMs = (lane) => {
    const last = batch.lanes.findLast((other) => other.stage === lane.stage && other.lane === lane.lane && other.attempt < lane.attempt);
    return last ? Math.min(last.start_ms + last.duration_ms, lane.start_ms) : 0;
  };
  const rows = element("div", { className: "rows" }, ...longest.map((lane) => laneRow(lane, dueMs(lane), localities, totalMs)));
  const key = (className, name = className) => element("span", {}, element("i", { className }), name);
  const keys = [key("queued", "not yet sent"), ...PHASES.map((phase) => key(phase)), key("other")];
  if (longest.length < batch.lanes.length) keys.push(`The ${longest.length} longest of ${batch.lanes.length} lanes`);
  const scrolled = document.querySelector("#timeline .rows")?.scrollTop ?? 0;
  const ticks = element("div", { className: "ticks" }, ...[0, 0.5, 1].map((part) => element("span", {}, span(part * totalMs))));
  show("timeline", rows, element("div", { className: "lane" }, ticks), element("div", { className: "legend" }, ...keys));
  rows.scrollTop = scrolled;
}

// A bar for each partition, or for the furthest behind of several neighbours where they would not fit.
export function lagBars(partitions, name) {
  const size = Math.ceil(partitions.length / MAX_BARS);
  const groups = Array.from({ length: Math.ceil(partitions.length / size) }, (_, at) => partitions.slice(at * size, (at + 1) * size));
  const worst = groups.map((group) => group.reduce((a, b) => (b.lag_records > a.lag_records ? b : a)));
  const top = Math.max(1, ...worst.map((partition) => partition.lag_records));
  const bars = worst.map((partition) => {
    const bar = element("div");
    bar.style.height = `${(100 * partition.lag_records) / top}%`;
    return element("div", { title: `${name(partition)}: ${exact(partition.lag_records)}` }, bar);
  });
  return element("div", { className: "lag-bars" }, ...bars);
}
