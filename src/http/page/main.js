// Polls the API and keeps the page current.

import { lineChart, timeline } from "./charts.js";
import * as panels from "./panels.js";
import { clock, exact, short, show, span } from "./text.js";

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
let lastContact = null;
// The batch on the timeline, or null to follow the newest.
let pinned = null;

class TokenNeeded extends Error {}
class Refused extends Error {}

async function get(path) {
  const token = sessionStorage.getItem("token");
  // A header carries bytes, so each byte of the token's UTF-8 becomes one character.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const reply = await fetch(`api/v1/${path}`, { headers, signal: AbortSignal.timeout(5000) });
  if (reply.status === 401) throw new TokenNeeded(token ? "That is not the token." : "This job needs its token.");
  // A status of 500 or more comes from a proxy, whose driver is gone.
  if (!reply.ok) throw reply.status < 500 ? new Refused(await reply.text()) : new Error(reply.statusText);
  return reply.json();
}

function headline(words, tone, sentence) {
  byId("health").className = `badge ${tone}`;
  show("health", words);
  show("summary", sentence);
}

// A batch's rows came since the one before it. Batches are taken together until they span a poll.
function samplesOf(history) {
  const found = [];
  let [from, rows] = [null, 0];
  for (const batch of history) {
    const end = Date.parse(batch.time) + batch.duration_ms;
    rows += batch.input_rows;
    if (from !== null && end - from < POLL_MS) continue;
    if (from !== null) found.push([end, (1000 * rows) / (end - from), batch.lag]);
    [from, rows] = [end, 0];
  }
  return found;
}

function forget() {
  [status, batches, samples, pinned] = [null, [], [], null];
  main.hidden = true;
}

async function refresh() {
  const next = await get("status");
  if (next.epoch !== status?.epoch || next.job_id !== status?.job_id) forget();
  // A batch lists a task for each partition, and the answer must arrive in time over a slow link.
  const limit = Math.min(BATCHES_KEPT, Math.ceil(TASKS_FETCHED / Math.max(next.partitions.length, 1)));
  const fresh = await get(`batches?after=${batches.at(-1)?.batch ?? 0}&limit=${limit}`);
  [status, lastContact] = [next, Date.now()];
  batches = [...batches, ...fresh].slice(-BATCHES_KEPT);
  if (samples.length === 0) samples = samplesOf(batches).filter(([time]) => time <= lastContact);
  samples = [...samples, [lastContact, status.input_rows_per_second, status.lag_records]].slice(-SAMPLES_KEPT);
}

function draw() {
  if (!status) return;
  document.title = `${status.name} · Tranche`;
  show("name", status.name);
  // A driver has no stages, and none of the figures, until it has taken the job over.
  main.hidden = status.stages.length === 0;
  if (main.hidden) return;
  panels.figures(status);
  const rate = status.input_rows_per_second;
  show("rate-title", `Input, ${exact(rate < 10 ? +rate.toPrecision(2) : Math.round(rate))} rows a second`);
  lineChart("rate-chart", samples.map(([time, rate]) => [time, rate]), short);
  lineChart("time-chart", batches.map((batch) => [Date.parse(batch.time), batch.duration_ms]), span);
  lineChart("lag-chart", samples.map(([time, , lag]) => [time, lag]), short);
  timeline(pinned ?? batches.at(-1));
  byId("latest").disabled = pinned === null;
  panels.partitions(status, byId("filter").value);
  panels.outputs(status);
  panels.cluster(status);
  panels.troubles(status);
}

async function poll() {
  try {
    await refresh();
    headline(status.headline, status.tone, status.summary);
    main.classList.remove("stale");
    draw();
  } catch (error) {
    main.classList.add("stale");
    if (error instanceof TokenNeeded) {
      forget();
      main.querySelectorAll("div[id], dl, pre").forEach((panel) => panel.replaceChildren());
      show("name", "");
      document.title = "Tranche";
      headline("locked", "neutral", `${error.message} Enter the value of TRANCHE_TOKEN.`);
      byId("login").hidden = false;
      return byId("token").focus();
    }
    const cause = error instanceof Refused ? `The driver refuses this page: ${error.message}` : "The driver does not answer.";
    const contact = lastContact ? ` Last contact was at ${clock(lastContact)}, ${span(Date.now() - lastContact)} ago.` : "";
    headline("unreachable", "bad", cause + contact);
  }
  setTimeout(poll, POLL_MS);
}

function pinOnClick(id, choose) {
  byId(id).addEventListener("click", async () => {
    const current = pinned ?? batches.at(-1);
    if (current) pinned = await choose(current);
    draw();
  });
}

pinOnClick("earlier", (current) => batches.findLast((batch) => batch.batch < current.batch) ?? current);
pinOnClick("later", (current) => batches.find((batch) => batch.batch > current.batch) ?? null);
// The driver keeps more batches than the page has fetched.
pinOnClick("slowest", async (current) => (await get("batches?slowest=true").catch(() => []))[0] ?? current);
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
