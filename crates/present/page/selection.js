// What the reader has chosen. It is kept in the address, so that Back undoes a choice and a link shares it.
//
// A section never shows a choice by itself. It changes the selection, and draws what it is then told.

/**
 * `name` is a function, `dot` an instance in the plot of latency, `from` and `to` the timeline's range,
 * `source` a tree, `frame` the flame graph's zoom, and `section` the place on the page.
 * @typedef {"name" | "dot" | "from" | "to" | "source" | "frame" | "search" | "table" | "section"} SelectionKey
 * @typedef {Partial<Record<SelectionKey, string | number>>} Changes An empty string clears its key.
 */

/** Browsers limit how often the address may change. */
const ADDRESS_DELAY_MS = 150;

let selection = new URLSearchParams(location.hash.slice(1));
/** @type {{keys: SelectionKey[], show: () => void}[]} */
const watchers = [];
/** @type {number | undefined} */
let addressTimer;

/** @param {SelectionKey} key */
export function selected(key) {
  return selection.get(key) ?? "";
}

/**
 * Undefined unless the key holds a number.
 * @param {SelectionKey} key
 */
export function selectedNumber(key) {
  return /^\d+$/.test(selected(key)) ? Number(selected(key)) : undefined;
}

/**
 * Calls `show` now, and whenever one of `keys` changes.
 * @param {SelectionKey[]} keys
 * @param {() => void} show
 */
export function watch(keys, show) {
  watchers.push({ keys, show });
  show();
}

/** @param {URLSearchParams} next */
function adopt(next) {
  const previous = selection;
  selection = next;
  for (const { keys, show } of watchers) if (keys.some((key) => previous.get(key) !== next.get(key))) show();
}

/** @param {Changes} changes */
function changed(changes) {
  const next = new URLSearchParams(selection);
  for (const [key, value] of Object.entries(changes)) {
    if (value === "") next.delete(key);
    else next.set(key, String(value));
  }
  return next;
}

function writeAddress() {
  clearTimeout(addressTimer);
  history.replaceState(null, "", `#${selection}`);
}

/**
 * Makes a choice that Back undoes.
 * @param {Changes} changes
 */
export function select(changes) {
  const next = changed(changes);
  if (String(next) === String(selection)) return;
  writeAddress();
  history.pushState(null, "", `#${next}`);
  adopt(next);
}

/**
 * Adjusts the last choice, as zooming or typing does many times a second.
 * @param {Changes} changes
 */
export function amend(changes) {
  adopt(changed(changes));
  clearTimeout(addressTimer);
  addressTimer = setTimeout(writeAddress, ADDRESS_DELAY_MS);
}

/**
 * Makes a choice, and goes to the section that shows it.
 * @param {string} section
 * @param {Changes} changes
 */
export function goTo(section, changes = {}) {
  select({ ...changes, section });
  document.getElementById(section)?.scrollIntoView();
}

addEventListener("hashchange", () => {
  clearTimeout(addressTimer);
  adopt(new URLSearchParams(location.hash.slice(1)));
});
