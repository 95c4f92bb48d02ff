// Elements and figures. Whatever comes from the job is only ever appended as text, never parsed as markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// What has not changed is left alone, so that a reader can select and copy it.
export function show(id, ...children) {
  const target = document.getElementById(id);
  const draft = target.cloneNode();
  draft.append(...children);
  if (!draft.isEqualNode(target)) target.replaceChildren(...draft.childNodes);
}

export function note(text) {
  return element("p", { className: "note" }, text);
}

// Each column is [heading, cell of a row, class].
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return note(whenEmpty);
  const heads = columns.map(([heading, , className = ""]) => element("th", { className }, heading));
  const cells = (row) => columns.map(([, cell, className = ""]) => element("td", { className }, cell(row) ?? ""));
  return element("table", {}, element("tr", {}, ...heads), ...rows.map((row) => element("tr", {}, ...cells(row))));
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const short = (number) => compact.format(number);
export const exact = (number) => number.toLocaleString("en");
// In UTC, as the job's own messages and its watermark are.
export const clock = (time) => `${new Date(time).toISOString().slice(11, 19)} UTC`;

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${+(count / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function span(milliseconds) {
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [size, unit] = units.find(([size]) => milliseconds >= size) ?? [1, "ms"];
  return `${+(milliseconds / size).toPrecision(3)} ${unit}`;
}
