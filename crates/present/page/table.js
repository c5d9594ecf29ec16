// Tables of statistics, to sort and filter.

import { button, html, menu, notes, scrollWithin, searchBox, section } from "./dom.js";
import { chosenName, wholeName } from "./names.js";
import { textMatcher } from "./search.js";
import { select, selected, watch } from "./selection.js";
import { cellsOf, columnClasses } from "./sheet.js";
import { counted } from "./units.js";

/** A table has this many rows, and those of the chosen function, until the reader asks for all. */
const ROWS_SHOWN = 200;

/**
 * The first column is the name's.
 * @param {TableRow} a
 * @param {TableRow} b
 * @param {number} column
 */
function compareRows(a, b, column) {
  if (column === 0) return wholeName(a.name).localeCompare(wholeName(b.name));
  const first = a.figures[column - 1];
  const second = b.figures[column - 1];
  return (first[1] ?? -1) - (second[1] ?? -1) || first[0].localeCompare(second[0]);
}

/** @param {Table[]} tables */
export function showTables(tables) {
  const { body, tools } = section("statistics", "Statistics", "Click a heading to sort, or a name to choose it.");
  const head = html("tr");
  const lines = html("tbody");
  const scroller = html("div", { class: "scroller" }, html("table", {}, html("thead", {}, head), lines));
  const footer = html("div");
  let table = tables[0];
  let matches = textMatcher("");
  let showsAll = false;
  /** @type {TableRow[]} */
  let shown = [];

  function markChosen() {
    const name = chosenName();
    shown.forEach((row, index) => lines.children[index].classList.toggle("found", row.function === name));
  }

  function fill() {
    const name = chosenName();
    const classes = columnClasses(table);
    const rows = table.rows.filter(
      (row) =>
        matches(`${wholeName(row.name)} (${row.qualifier ?? ""})`) ||
        row.figures.some(([text], column) => classes[column] === "words" && matches(text)),
    );
    shown = rows.filter((row, index) => showsAll || index < ROWS_SHOWN || row.function === name);
    const cells = shown.map((row) => cellsOf(row, classes));
    lines.replaceChildren(...cells.map(({ name, figures }) => html("tr", {}, name, ...figures)));
    markChosen();
    const filtered = `The filter leaves ${rows.length} of ${counted(table.rows.length, "row")}.`;
    footer.replaceChildren(...notes([...(rows.length < table.rows.length ? [filtered] : []), ...table.notes]));
    if (shown.length === rows.length) return;
    const more = button(`Show ${counted(rows.length - shown.length, "more row")}`, () => {
      showsAll = true;
      fill();
    });
    footer.prepend(html("div", { class: "tools" }, more));
  }

  /** @param {number} column */
  function sort(column) {
    const heading = head.children[column];
    const ascends = heading.ariaSort ? heading.ariaSort === "descending" : heading.className !== "";
    for (const cell of head.children) cell.ariaSort = null;
    heading.ariaSort = ascends ? "ascending" : "descending";
    table.rows.sort((a, b) => (ascends ? 1 : -1) * compareRows(a, b, column));
    fill();
  }

  const titles = tables.map(({ title }) => title);
  const choices = menu("Table", titles, (index) => select({ table: titles[index] }));
  const filter = searchBox("Filter rows", (text) => {
    matches = textMatcher(text);
    fill();
  });
  tools.append(choices, filter);
  body.append(scroller, footer);

  watch(["table"], () => {
    choices.selectedIndex = Math.max(titles.indexOf(selected("table")), 0);
    table = tables[choices.selectedIndex];
    showsAll = false;
    const classes = ["text", ...columnClasses(table)];
    const heading = (/** @type {string} */ text, /** @type {number} */ column) =>
      html(
        "th",
        { class: classes[column] },
        button(text, () => sort(column)),
      );
    head.replaceChildren(...[table.subject, ...table.headings].map(heading));
    fill();
  });
  watch(["table", "name"], () => {
    if (lines.contains(document.activeElement)) return markChosen();
    fill();
    const line = lines.querySelector("tr.found");
    if (line instanceof HTMLElement) scrollWithin(scroller, line.offsetTop, line.offsetTop + line.offsetHeight);
  });
}
