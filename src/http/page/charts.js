// The line charts, one batch's lanes on a timeline, and the bars of lag.

import { clock, element, exact, note, show, span } from "./text.js";

const HEIGHT = 130;
const MARGIN = { left: 52, right: 6, top: 8, bottom: 18 };
const PHASES = ["wait", "open", "fetch", "decode", "query", "write", "commit"];
const MAX_LANES_SHOWN = 300;
const MAX_BARS = 125;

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
  const top = Math.max(...points.map(([, value]) => value)) || 1;
  const [right, floor] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => right - ((last - time) / (last - first || 1)) * (right - MARGIN.left);
  const y = (value) => floor - (value / top) * (floor - MARGIN.top);
  const path = points.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  const rules = [0, top / 2, top].flatMap((value) => [
    shape("line", { class: "rule", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  show(id, shape(
    "svg",
    { height: HEIGHT, role: "img", "aria-label": `now ${format(points.at(-1)[1])}, at most ${format(top)}` },
    ...rules,
    shape("polygon", { class: "area", points: `${x(first)},${floor} ${path} ${right},${floor}` }),
    shape("polyline", { class: "line", points: path }),
    shape("circle", { class: "dot", cx: right, cy: y(points.at(-1)[1]), r: 2.5 }),
    shape("text", { x: MARGIN.left, y: HEIGHT - 3 }, clock(first)),
    shape("text", { x: right, y: HEIGHT - 3, "text-anchor": "end" }, clock(last)),
  ));
}

function laneRow(lane, localities, totalMs) {
  const bar = element("div", { className: `attempt ${lane.end}` });
  bar.style.marginLeft = `${(100 * lane.start_ms) / totalMs}%`;
  bar.style.width = `${(100 * lane.duration_ms) / totalMs}%`;
  bar.title = lane.error ?? `${lane.end} after ${span(lane.duration_ms)}`;
  for (const phase of lane.end === "done" ? PHASES : []) {
    const milliseconds = lane.phases[phase] / 1000;
    const part = element("div", { className: phase, title: `${phase}: ${span(milliseconds)}` });
    part.style.width = `${(100 * milliseconds) / lane.duration_ms}%`;
    bar.append(part);
  }
  const facts = [`stage ${lane.stage}`, `lane ${lane.lane}`];
  if (lane.stage === 0) facts.push([...(localities.get(lane.lane) ?? [])].join("/"));
  if (lane.attempt > 1) facts.push(`attempt ${lane.attempt}`);
  if (lane.end !== "done") facts.push(lane.end);
  const label = (text) => element("span", { title: text }, text);
  const track = element("div", { className: "track" }, bar);
  return element("div", { className: "lane" }, label(lane.executor), label(facts.filter(Boolean).join(" · ")), track);
}

export function timeline(batch) {
  if (!batch) return show("timeline", note("No batch has run yet."));
  show("timeline-title", `Lanes of batch ${batch.batch}: ${exact(batch.input_rows)} rows in ${span(batch.duration_ms)}`);
  const localities = new Map();
  for (const task of batch.tasks) localities.set(task.lane, (localities.get(task.lane) ?? new Set()).add(task.locality));
  const totalMs = Math.max(batch.duration_ms, ...batch.lanes.map((lane) => lane.start_ms + lane.duration_ms)) || 1;
  const longest = batch.lanes.toSorted((a, b) => b.duration_ms - a.duration_ms).slice(0, MAX_LANES_SHOWN);
  longest.sort((a, b) => a.executor.localeCompare(b.executor, "en", { numeric: true }) || a.stage - b.stage || a.start_ms - b.start_ms);
  const rows = element("div", { className: "rows" }, ...longest.map((lane) => laneRow(lane, localities, totalMs)));
  const keys = [...PHASES, "other"].map((phase) => element("span", {}, element("i", { className: phase }), phase));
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
