// The bar at the foot of the window, with the chosen function's figures from every table.

import { button, html } from "./dom.js";
import { chosenName, shortName, wholeName } from "./names.js";
import { select, watch } from "./selection.js";

/** The bar has no room for these. */
const MINOR_HEADINGS = ["cpu", "min", "mean", "stddev", "p90", "in"];
const MAX_CHOSEN_LINES = 4;

/**
 * @param {Table} table
 * @param {TableRow} row
 */
function chosenLine({ title, headings, notes }, row) {
  const marks = [...(row.marks ?? "")];
  const meanings = notes.filter((note) => marks.some((mark) => note.startsWith(`${mark} `)));
  const figures = headings
    .map((heading, column) => ({ heading, text: row.figures[column][0] }))
    .filter(({ heading, text }) => text && !MINOR_HEADINGS.includes(heading))
    .map(({ heading, text }) => html("span", {}, `${heading} `, html("b", {}, text)));
  const source = row.name === row.function ? title : shortName(row.name);
  return html(
    "p",
    {},
    html("span", {}, row.qualifier ? `${source} (${row.qualifier}):` : `${source}:`),
    ...figures,
    html("span", { title: meanings.join("\n") }, marks.length ? `marked ${marks.join(" ")}` : ""),
  );
}

/** @param {Table[]} tables */
export function showChosen(tables) {
  const bar = html("aside", { id: "chosen", "aria-label": "The chosen function", "aria-live": "polite" });
  document.body.append(bar);
  watch(["name"], () => {
    const name = chosenName();
    bar.hidden = name < 0;
    if (name < 0) return;
    const lines = tables.flatMap((table) =>
      table.rows.filter((row) => row.function === name).map((row) => chosenLine(table, row)),
    );
    const more = lines.splice(MAX_CHOSEN_LINES).length;
    const clear = button("Clear", () => select({ name: "" }));
    bar.replaceChildren(
      html("h2", { title: wholeName(name) }, shortName(name)),
      html("div", {}, ...lines, more ? html("p", {}, `The tables have ${more} more.`) : ""),
      html("div", { class: "tools" }, clear),
    );
  });
}
