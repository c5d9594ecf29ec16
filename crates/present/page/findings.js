// What stands out, and how far to trust it.

import { button, html } from "./dom.js";
import { chooseName } from "./names.js";
import { goTo } from "./selection.js";

/** With no instance to go by, the timeline shows this share of the run on each side of a moment. */
const SHARE_AROUND_MOMENT = 0.01;

/**
 * @param {number} time
 * @param {Timeline} timeline
 * @param {Dot[]} dots
 */
function showMoment(time, { from, to }, dots) {
  const dot = dots.findIndex((dot) => dot.time === time);
  const margin = Math.ceil(SHARE_AROUND_MOMENT * (to - from));
  if (dot >= 0) goTo("timeline", { dot, from: "", to: "" });
  else goTo("timeline", { dot: "", from: Math.max(time - margin, 0), to: time + margin });
}

/** @param {Page} page */
function badges({ trust, filter }) {
  const badge = (/** @type {string} */ kind, /** @type {string} */ text) =>
    html("span", { class: `badge ${kind}` }, text);
  const shown = filter ? [badge("partial", "Filtered")] : [];
  if (!trust.complete) shown.push(badge("bad", "! Incomplete"));
  return html("span", {}, ...(shown.length ? shown : [badge("good", "✓ Complete")]));
}

/**
 * @param {Page} page
 * @param {Dot[]} dots
 */
export function showFindings(page, dots) {
  const { findings, facts, trust, filter, timeline } = page;
  const item = (/** @type {Finding} */ { text, function: name, time }) =>
    html(
      "li",
      {},
      html("span", {}, text),
      html(
        "span",
        { class: "tools" },
        name === null ? "" : button("Choose the function", () => chooseName(name)),
        time === null || !timeline ? "" : button("Show the moment", () => showMoment(time, timeline, dots)),
      ),
    );
  const left = html(
    "section",
    { id: "findings" },
    html("h2", {}, "Findings"),
    findings.length ? html("ul", {}, ...findings.map(item)) : html("p", {}, "Nothing stands out."),
  );
  const right = html(
    "section",
    { id: "trust" },
    html("header", {}, html("h2", {}, "How far to trust it"), badges(page)),
    html("dl", {}, ...facts.flatMap(([label, text]) => [html("dt", {}, label), html("dd", {}, text)])),
    ...trust.warnings.map((text) => html("p", { class: "warning" }, text)),
  );
  const main = document.querySelector("main");
  if (filter) {
    const flags = html("code", {}, filter.flags);
    main?.append(html("p", { id: "filter", class: "warning" }, "Filtered by ", flags, `. ${filter.effect}`));
  }
  main?.append(html("div", { class: "pair" }, left, right));
}
