// The parts that views are made of.

import { h, svg } from "./dom.js";
import { number } from "./format.js";

const WIDE_FACTS = ["Command", "First failure", "Message", "Problem", "Reason", "Resources", "Settings"];
const TONES = new Map(
  Object.entries({
    good: ["running", "active", "connected", "accepted", "healthy"],
    warn: ["waiting", "staging", "starting", "killing", "draining", "drained", "deactivated", "warning", "expired"],
    bad: [
      "failed",
      "error",
      "lost",
      "dropped",
      "timed_out",
      "gone",
      "unreachable",
      "unhealthy",
      "disconnected",
      "quarantine",
    ],
  }).flatMap(([tone, states]) => states.map((state) => [state, tone])),
);

/** @param {string} name */
export const toneOf = (name) => TONES.get(name) ?? "plain";

/** @param {string} name @param {string} text */
export const state = (name, text = name) => h("span", { class: `state ${toneOf(name)}` }, text);

/** @param {string} view @param {Record<string, string>} query */
export function address(view, query) {
  const rest = String(new URLSearchParams(query));
  return `#/${view}${rest && "?"}${rest}`;
}

/** @param {string} view @param {Record<string, string>} query @param {Content} text */
export const link = (view, query, text) => h("a", { href: address(view, query) }, text);

/** @param {Content[]} content */
export const aside = (...content) => h("span", { class: "aside" }, content);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {string} heading @param {Content[]} content */
export const card = (heading, ...content) => h("section", { class: "card" }, heading && h("h2", {}, heading), content);

/** @param {string} what @param {Content[]} advice */
export const empty = (what, ...advice) => h("div", { class: "empty" }, h("strong", {}, what), h("p", {}, advice));

/** Those with no value are left out. @param {Record<string, Content>} all */
export function facts(all) {
  const rows = Object.entries(all).filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    rows.map(([name, value]) =>
      h("div", { class: WIDE_FACTS.includes(name) && "wide" }, h("dt", {}, name), h("dd", {}, value)),
    ),
  );
}

/**
 * @template T
 * @param {Excerpt<T> | T[]} rows
 * @param {Record<string, (row: T) => Content>} columns By heading. One that starts with `#` holds numbers.
 * @param {Pages} [pages] For a list that has more rows to go to.
 */
export function table(rows, columns, pages) {
  const { items, matching } = Array.isArray(rows) ? { items: rows, matching: rows.length } : rows;
  const all = Object.entries(columns).map(([name, cell]) => ({ name, cell, class: name[0] === "#" && "number" }));
  const head = all.map((column) => h("th", { scope: "col", class: column.class }, column.name.replace("#", "")));
  /** @param {T} item */
  const cells = (item) => all.map((column) => h("td", { class: column.class }, column.cell(item)));
  const body = items.map((item) => h("tr", {}, cells(item)));
  return [
    h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body))),
    matching > items.length && h("p", { class: "more" }, whichRows(items.length, matching, pages)),
  ];
}

/** @param {number} shown @param {number} matching @param {Pages} [pages] */
function whichRows(shown, matching, pages) {
  const from = pages ? firstRow(pages.query) : 0;
  const which = from ? `${number(from + 1)} to ${number(from + shown)}` : `The first ${number(shown)}`;
  const words = shown ? `${which} of ${number(matching)}.` : `The list now ends at ${number(matching)}.`;
  if (!pages) return words;
  const { query, size } = pages;
  const last = Math.floor((matching - 1) / size) * size;
  /** @param {string} text @param {number} row */
  const to = (text, row) => [" ", h("a", { href: here({ ...Object.fromEntries(query), from: String(row) }) }, text)];
  return [
    words,
    from > 0 && [to("First", 0), to("Previous", Math.max(0, Math.min(last, from - size)))],
    from + shown < matching && [to("Next", from + size), to("Last", last)],
  ];
}

/** Most lists have 200 rows to a page, which the master decides. @param {URLSearchParams} query @returns {Pages} */
export const paged = (query, size = 200) => ({ query, size });

/** @param {URLSearchParams} query */
export const firstRow = (query) => Math.max(0, parseInt(query.get("from") ?? "") || 0);

/** The address of the open view with another query. @param {Record<string, string> | URLSearchParams} query */
const here = (query) => `${location.hash.split("?")[0] || "#/"}?${new URLSearchParams(query)}`;

/** A list's title, with what the link to it has narrowed it to. @param {string} name @param {URLSearchParams} query */
export function narrowed(name, query) {
  const [role, framework] = [query.get("role"), query.get("framework")];
  return [name, framework && `of framework ${framework}`, role && `in role ${role}`].filter(Boolean).join(" ");
}

/**
 * A list that can be searched, or what to say when it is empty.
 * @param {{ matching: number }} rows @param {URLSearchParams} query @param {Content} whenEmpty @param {Content} list
 */
export function listing(rows, query, whenEmpty, list) {
  const isFiltered = ["q", "state", "role", "framework"].some((name) => query.get(name));
  return card("", rows.matching ? list : isFiltered ? empty("Nothing matches", "Capitals count.") : whenEmpty);
}

/**
 * Amounts side by side, with ticks for marks. It is a picture of numbers that are given beside it.
 * @param {number} whole @param {Record<string, number>} parts @param {Record<string, number | undefined>} marks
 */
export function bar(whole, parts, marks = {}) {
  /** @param {number} value */
  const scaled = (value) => `${whole > 0 ? Math.min(100, (100 * value) / whole) : 0}%`;
  let sum = 0;
  const filled = Object.entries(parts).map(([name, value]) => {
    sum += value;
    return svg("rect", { class: name, y: 4, height: 8, rx: 2, width: scaled(sum) });
  });
  const ticks = Object.entries(marks).map(
    ([name, at]) => at !== undefined && svg("line", { class: name, x1: scaled(at), x2: scaled(at), y2: 16 }),
  );
  const track = svg("rect", { class: "track", y: 4, height: 8, rx: 2, width: "100%" });
  return svg("svg", { class: "bar", "aria-hidden": "true" }, track, filled.reverse(), ticks);
}

/** @param {Record<string, string>} keys The text for each class. */
export function legend(keys) {
  const all = Object.entries(keys).map(([name, text]) => h("span", {}, h("i", { class: `key ${name}` }), text));
  return h("p", { class: "legend" }, all);
}

/**
 * Keeps a control's value in the address, so that it can be shared and gone back to.
 * @template {HTMLInputElement | HTMLSelectElement} Control
 * @param {Control} control @param {URLSearchParams} query @param {string} name
 */
export function bind(control, query, name) {
  control.addEventListener("input", () => {
    if (control.value) query.set(name, control.value);
    else query.delete(name);
    query.delete("from");
    history.replaceState(null, "", here(query));
  });
  return control;
}

/** @param {URLSearchParams} query @param {string} hint */
export function search(query, hint) {
  const attributes = { type: "search", placeholder: hint, "aria-label": "Search", value: query.get("q") ?? "" };
  return bind(h("input", attributes), query, "q");
}

/** @param {URLSearchParams} query */
export function stateChoice(query) {
  const choices = Object.entries({
    "": "All",
    live: "Live",
    waiting: "Waiting",
    running: "Running",
    ended: "Ended",
    failed: "Failed",
  });
  const options = choices.map(([value, text]) => h("option", { value, selected: value === query.get("state") }, text));
  return bind(h("select", { "aria-label": "State" }, options), query, "state");
}
