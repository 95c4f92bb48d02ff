// The figures and tables that come from /api/v1/status.

import { lagBars } from "./charts.js";
import { bytes, clock, element, exact, note, short, show, span, table } from "./text.js";

const MAX_PARTITIONS_SHOWN = 12;

const place = (partition) => `${partition.topic}/${partition.index ?? partition.partition}`;

export function figures(status) {
  const { totals } = status;
  const shown = [
    ["Batch", exact(status.batch)],
    ["Epoch", exact(status.epoch)],
    ["Lag", `${short(status.lag_records)}${status.lag_seconds > 0 ? ` · ${span(status.lag_seconds * 1000)}` : ""}`],
    ["Rows in", short(totals.input_rows)],
    ["Rows out", short(totals.output_rows)],
    ["Bad", short(totals.bad_rows)],
    ["Late", short(totals.late_rows)],
    ["Lost", short(totals.lost_records)],
    ["Retries", short(totals.lane_retries)],
    ["State", bytes(status.state_bytes)],
  ];
  if (totals.state_misses > 0) {
    shown.push(["State misses", `${((100 * totals.state_misses) / totals.state_lookups).toFixed(1)}%`]);
  }
  if (status.watermark || status.watermark_held_by) {
    const holder = status.watermark_held_by ? `, held by ${place(status.watermark_held_by)}` : "";
    shown.push([`Watermark${holder}`, status.watermark ?? "none yet"]);
  }
  show("figures", ...shown.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

export function partitions(status, filter) {
  const trouble = (partition) => partition.unavailable ?? partition.open_transaction;
  const matches = (partition) => `${partition.source} ${place(partition)} ${partition.executor ?? ""}`.includes(filter);
  const rows = status.partitions.filter(matches);
  const overview = rows.length > MAX_PARTITIONS_SHOWN ? lagBars(rows, place) : "";
  rows.sort((a, b) => Boolean(trouble(b)) - Boolean(trouble(a)) || b.lag_records - a.lag_records);
  const max = rows.reduce((most, row) => Math.max(most, row.lag_records), 1);
  const columns = [
    ["Source", (row) => row.source],
    ["Partition", place],
    ["Position", (row) => exact(row.position), "number"],
    ["Lag", (row) => exact(row.lag_records), "number"],
    ["", (row) => element("meter", { max, value: row.lag_records })],
    ["Executor", (row) => row.executor, "prose"],
    ["Note", (row) => trouble(row) ?? (row.is_idle ? "idle" : ""), "prose"],
  ];
  const more = `The ${MAX_PARTITIONS_SHOWN} furthest behind of ${exact(rows.length)}. Filter to find another.`;
  const listed = table(rows.slice(0, MAX_PARTITIONS_SHOWN), columns, "No partitions.");
  show("partitions", overview, listed, rows.length > MAX_PARTITIONS_SHOWN ? note(more) : "");
}

export function outputs(status) {
  show("outputs", table(status.outputs, [
    ["Name", (row) => row.name, "prose"],
    ["Type", (row) => row.type],
    ["Mode", (row) => row.mode],
    ["Rows", (row) => exact(row.rows), "number"],
    ["Unpublished", (row) => (row.unpublished_rows ? exact(row.unpublished_rows) : ""), "number"],
    ["Note", (row) => row.unavailable ?? "", "prose"],
  ], "Not planned yet."));
}

export function cluster(status) {
  show("executors", table(status.executors, [
    ["Id", (row) => row.id, "prose"],
    ["Host", (row) => (row.rack ? `${row.host} (${row.rack})` : row.host)],
    ["Lanes / slots", (row) => `${row.running_lanes} / ${row.slots}`, "number"],
    ["Memory", (row) => `${bytes(row.memory_used)} of ${bytes(row.memory_limit)}`, "number"],
    ["Standing", (row) => row.standing.replace("_", " ")],
  ], "No executor is attached."));
  document.getElementById("graph").textContent = status.graph;
  const inputs = { ranges: "Kafka ranges", keyed: "shuffle by key", single: "shuffle to one lane" };
  show("stages", table(status.stages, [
    ["Stage", (row) => row.stage],
    ["Input", (row) => inputs[row.partitioning]],
    ["State", (row) => (row.operator ? `${row.operator}: keeps ${row.keeps}` : "none"), "prose"],
    ["Keys", (row) => (row.operator ? exact(row.state_keys) : ""), "number"],
    ["In memory", (row) => (row.operator ? bytes(row.state_bytes) : ""), "number"],
    ["In files", (row) => (row.operator ? bytes(row.state_file_bytes) : ""), "number"],
  ], "Not planned yet."));
}

export function troubles(status) {
  show("faults", table(status.faults.toReversed(), [
    ["Time", (row) => clock(row.time)],
    ["Fault", (row) => row.message, "prose"],
    ["Times", (row) => exact(row.count), "number"],
  ], "None."));
  show("bad-records", table(status.bad_records.toReversed(), [
    ["Time", (row) => clock(row.time)],
    ["Record", (row) => (row.partition ? `${place(row.partition)} @ ${row.offset}` : "after a shuffle")],
    ["Reason", (row) => row.reason, "prose"],
  ], "None."));
}
