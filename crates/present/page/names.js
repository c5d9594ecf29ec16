// The names of functions and requests, and which one is chosen.

import { html } from "./dom.js";
import { select, selected } from "./selection.js";

/** @type {Names} */
let pageNames = { whole: [], short: {} };

/** @param {Names} names */
export function useNames(names) {
  pageNames = names;
}

/** @param {Name} name */
export function wholeName(name) {
  return pageNames.whole[name];
}

/** @param {Name} name */
export function shortName(name) {
  return pageNames.short[name] ?? pageNames.whole[name];
}

/** -1 if none is chosen. */
export function chosenName() {
  return selected("name") ? pageNames.whole.indexOf(selected("name")) : -1;
}

/** @param {Name} name */
export function chooseName(name) {
  select({ name: wholeName(name) });
}

/**
 * A button that chooses the name.
 * @param {Name} name
 */
export function nameButton(name, label = shortName(name)) {
  const link = html("button", { type: "button", class: "link", title: wholeName(name) }, label);
  return Object.assign(link, { onclick: () => chooseName(name) });
}
