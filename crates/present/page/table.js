// Tables of statistics, to sort and filter.

import { button, html, menu, searchBox, section } from "./dom.js";
import { figure } from "./units.js";

const ROWS_SHOWN = 200;

/**
 * @param {Cell} a
 * @param {Cell} b
 */
function compareCells(a, b) {
  const [first, second] = [a, b].map((cell) => (Array.isArray(cell) ? cell[0] : (cell ?? -1)));
  return typeof first === "number" && typeof second === "number"
    ? first - second
    : String(first).localeCompare(String(second));
}

/** @param {Table[]} tables */
export function showTables(tables) {
  const { body, tools } = section("statistics", "Statistics", "Click a heading to sort. A dash means not measured.");
  const [head, lines, status] = [html("tr"), html("tbody"), html("p", { class: "note status" })];
  let [table, sought] = [tables[0], ""];
  const styleOf = (/** @type {number} */ column) => ({ class: table.columns[column][1] === "text" ? "text" : "" });

  function fill() {
    const rows = table.rows.filter((row) =>
      row.some((cell) => typeof cell === "string" && cell.toLowerCase().includes(sought)),
    );
    const line = (/** @type {Cell[]} */ row) =>
      html("tr", {}, ...row.map((cell, column) => html("td", styleOf(column), figure(cell, table.columns[column][1]))));
    lines.replaceChildren(...rows.slice(0, ROWS_SHOWN).map(line));
    status.textContent = `${rows.length > ROWS_SHOWN ? `These are the first ${ROWS_SHOWN} of ${rows.length} rows. ` : ""}${table.note}`;
  }

  /** @param {number} column */
  function sort(column) {
    const was = head.children[column].ariaSort;
    const ascends = was ? was === "descending" : table.columns[column][1] === "text";
    for (const cell of head.children) cell.ariaSort = null;
    head.children[column].ariaSort = ascends ? "ascending" : "descending";
    table.rows.sort((a, b) => (ascends ? 1 : -1) * compareCells(a[column], b[column]));
    fill();
  }

  /** @param {number} index */
  function show(index) {
    table = tables[index];
    head.replaceChildren(
      ...table.columns.map(([name], column) =>
        html(
          "th",
          styleOf(column),
          button(name, () => sort(column)),
        ),
      ),
    );
    fill();
  }

  tools.append(
    menu(
      "Table",
      tables.map(({ title }) => title),
      show,
    ),
    searchBox("Filter rows", (text) => {
      sought = text;
      fill();
    }),
  );
  body.append(html("div", { class: "scroller" }, html("table", {}, html("thead", {}, head), lines)), status);
  show(0);
}
