// The rows of a table, with the figures and the marks that `report` prints.

import { html } from "./dom.js";
import { nameButton, shortName, wholeName } from "./names.js";

/**
 * The class of each column of figures. One that has only words is aligned to the left.
 * @param {Table} table
 */
export function columnClasses({ headings, rows }) {
  return headings.map((_, column) => (rows.some((row) => row.figures[column].length > 1) ? "" : "words"));
}

/**
 * @param {TableRow} row
 * @param {string[]} classes
 */
export function cellsOf(row, classes) {
  const figures = row.figures.map(([text], column) => html("td", { class: classes[column] }, text));
  const name = html(
    "td",
    { class: "text" },
    html("b", { class: "marks" }, row.marks ?? ""),
    row.function === undefined ? wholeName(row.name) : nameButton(row.function, shortName(row.name)),
    row.qualifier ? ` (${row.qualifier})` : "",
  );
  return { name, figures };
}

/**
 * A table that is not sorted or filtered.
 * @param {Table} table
 */
export function plainTable(table) {
  const classes = columnClasses(table);
  const headings = table.headings.map((heading, column) => html("th", { class: classes[column] }, heading));
  const head = html("thead", {}, html("tr", {}, ...headings, html("th", { class: "text" }, table.subject)));
  const lines = table.rows
    .map((row) => cellsOf(row, classes))
    .map(({ name, figures }) => html("tr", {}, ...figures, name));
  return html("table", {}, head, html("tbody", {}, ...lines));
}
