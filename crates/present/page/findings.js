// What stands out, and how far to trust it.

import { html } from "./dom.js";

/** @param {Page} page */
export function showFindings({ findings, facts, trust }) {
  const said = findings.length ? findings : ["Nothing stands out."];
  const badge = html(
    "span",
    { class: `badge ${trust.complete ? "good" : "bad"}` },
    trust.complete ? "✓ Complete" : "! Incomplete",
  );
  const left = html(
    "section",
    { id: "findings" },
    html("h2", {}, "Findings"),
    html("ul", {}, ...said.map((text) => html("li", {}, text))),
  );
  const right = html(
    "section",
    { id: "trust" },
    html("header", {}, html("h2", {}, "How far to trust it"), badge),
    html("dl", {}, ...facts.flatMap(([label, text]) => [html("dt", {}, label), html("dd", {}, text)])),
    ...trust.warnings.map((text) => html("p", { class: "warning" }, text)),
  );
  document.querySelector("main")?.append(html("div", { class: "pair" }, left, right));
}
