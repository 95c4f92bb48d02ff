// Polls the API and keeps the page current.

import { lineChart, timeline } from "./charts.js";
import * as panels from "./panels.js";
import { short, show, span } from "./text.js";

const POLL_MS = 1000;
const TASKS_FETCHED = 5000;
const BATCHES_KEPT = 300;
const SAMPLES_KEPT = 600;

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");

let status = null;
let batches = [];
// [time, rows a second, lag]. An idle job has no batches, so these come from the status once the page is open.
let samples = [];
let lastReading = null;
// The batch on the timeline, or null to follow the newest.
let pinned = null;

class TokenNeeded extends Error {}

async function get(path) {
  const token = sessionStorage.getItem("token");
  // A header carries bytes, so each byte of the token's UTF-8 becomes one character.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const reply = await fetch(`api/v1/${path}`, { headers, signal: AbortSignal.timeout(5000) });
  if (reply.status === 401) throw new TokenNeeded(token ? "That is not the token." : "This job needs its token.");
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function headline(health, sentence) {
  byId("health").className = `badge ${health}`;
  show("health", health.replace("_", " "));
  show("summary", sentence);
}

function samplesOf(history) {
  const end = (batch) => Date.parse(batch.time) + batch.duration_ms;
  return history.map((batch, index) => {
    const milliseconds = Math.max(batch.duration_ms, index > 0 ? end(batch) - end(history[index - 1]) : POLL_MS, 1);
    return [end(batch), (1000 * batch.input_rows) / milliseconds, batch.lag];
  });
}

async function refresh() {
  const next = await get("status");
  if (next.epoch !== status?.epoch || next.job_id !== status?.job_id) [batches, lastReading, pinned] = [[], null, null];
  // A batch lists a task for each partition, and the answer must arrive in time over a slow link.
  const limit = Math.min(BATCHES_KEPT, Math.ceil(TASKS_FETCHED / Math.max(next.partitions.length, 1)));
  const fresh = await get(`batches?after=${batches.at(-1)?.batch ?? 0}&limit=${limit}`);
  status = next;
  batches = [...batches, ...fresh].slice(-BATCHES_KEPT);
  const reading = { time: Date.now(), rows: status.totals.input_rows };
  if (lastReading) {
    const rate = (1000 * (reading.rows - lastReading.rows)) / Math.max(reading.time - lastReading.time, 1);
    samples = [...samples, [reading.time, rate, status.lag_records]].slice(-SAMPLES_KEPT);
  } else {
    samples = samplesOf(batches).filter(([time]) => time <= reading.time);
  }
  lastReading = reading;
}

function draw() {
  if (!status) return;
  main.hidden = false;
  document.title = `${status.name} · Tranche`;
  show("name", status.name);
  panels.figures(status);
  lineChart("rate-chart", samples.map(([time, rate]) => [time, rate]), short);
  lineChart("time-chart", batches.map((batch) => [Date.parse(batch.time), batch.duration_ms]), span);
  lineChart("lag-chart", samples.map(([time, , lag]) => [time, lag]), short);
  timeline(pinned ?? batches.at(-1));
  byId("latest").disabled = pinned === null;
  panels.partitions(status, byId("filter").value);
  panels.cluster(status);
  panels.troubles(status);
}

async function poll() {
  try {
    await refresh();
    headline(status.health, status.summary);
    main.classList.remove("stale");
    draw();
  } catch (error) {
    main.classList.add("stale");
    if (error instanceof TokenNeeded) {
      headline("locked", `${error.message} Enter the value of TRANCHE_TOKEN.`);
      byId("login").hidden = false;
      return byId("token").focus();
    }
    headline("unreachable", `The driver does not answer: ${error.message}`);
  }
  setTimeout(poll, POLL_MS);
}

function pinOnClick(id, choose) {
  byId(id).addEventListener("click", () => {
    const current = pinned ?? batches.at(-1);
    if (current) pinned = choose(current);
    draw();
  });
}

pinOnClick("earlier", (current) => batches.findLast((batch) => batch.batch < current.batch) ?? current);
pinOnClick("later", (current) => batches.find((batch) => batch.batch > current.batch) ?? null);
pinOnClick("slowest", (current) => batches.reduce((a, b) => (b.duration_ms > a.duration_ms ? b : a), batches[0] ?? current));
pinOnClick("latest", () => null);
byId("filter").addEventListener("input", draw);
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("login").reset();
  byId("login").hidden = true;
  poll();
});
addEventListener("resize", draw);
poll();
