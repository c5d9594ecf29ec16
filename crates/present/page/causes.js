// One instance's causes, as a bar and a table.

import { stepsOf } from "./chain.js";
import { html } from "./dom.js";
import { nameButton } from "./names.js";

/**
 * @param {Cause[]} causes
 * @param {boolean} hasExcess Whether to compare them with a typical instance's.
 */
export function breakdown(causes, hasExcess) {
  const whole = causes.reduce((sum, cause) => sum + cause.ns, 0);
  const colour = (/** @type {Cause} */ cause) => `background: var(--${cause.kind ?? "line"})`;
  const part = (/** @type {Cause} */ cause) =>
    html("i", { style: `flex: ${cause.ns / whole}; ${colour(cause)}`, title: cause.text });
  const line = (/** @type {import("./chain.js").Step} */ { cause, depth }) =>
    html(
      "tr",
      {},
      html("td", {}, cause.time),
      html("td", {}, hasExcess && !depth ? cause.excess : ""),
      html(
        "td",
        { class: "text", style: `padding-left: ${0.5 + depth}em` },
        html("i", { style: colour(cause) }),
        cause.function === null ? cause.text : nameButton(cause.function, cause.text),
      ),
    );
  const head = html(
    "tr",
    {},
    html("th", {}, "time"),
    html("th", {}, hasExcess ? "excess" : ""),
    html("th", { class: "text" }, "cause"),
  );
  return [html("div", { class: "bar" }, ...causes.map(part)), html("table", {}, head, ...stepsOf(causes).map(line))];
}
