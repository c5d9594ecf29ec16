// Each function's self time on each rank.

import { Brush, ROW } from "./brush.js";
import { html, keepDrawn, notes, onKeys, section } from "./dom.js";
import { chooseName, chosenName, shortName } from "./names.js";
import { watch } from "./selection.js";
import { showTipIn, tooltip } from "./tip.js";
import { amount, roundTicks } from "./units.js";

/** @typedef {{row: number, rank: number}} HeatCell Indices into the rows and the ranks. */

/** The widths of the names on the left, of their qualifiers, and of each row's maximum on the right. */
const NAME_WIDTH = 300;
const QUALIFIER_WIDTH = 60;
const PEAK_WIDTH = 70;
/** The ranks' numbers, and the stragglers' marks. */
const HEADING_ROWS = 2;
const HEAT_HELP =
  "Each function's self time on each rank. Each row has its own scale, so an uneven row is an imbalance. The arrow keys go from cell to cell.";

/** @param {Heat["rows"][number]} row */
function heatLabel({ function: name, qualifier }) {
  if (name === null) return qualifier ?? "";
  return qualifier ? `${shortName(name)} (${qualifier})` : shortName(name);
}

/**
 * @param {Heat} heat
 * @param {HeatCell} cell
 */
function describeCell({ ranks, rows, unit }, cell) {
  const row = rows[cell.row];
  const rank = ranks[cell.rank];
  if (!row || !rank) return undefined;
  const mean = row.values.reduce((sum, value) => sum + value, 0) / ranks.length;
  const figure = (/** @type {number} */ value) => amount(value, unit) + (unit === "ns" ? "" : " samples");
  return [
    heatLabel(row),
    `${rank.label}${rank.is_straggler ? ", a straggler" : ""}: ${figure(row.values[cell.rank])}`,
    `mean of all ranks: ${figure(mean)}`,
  ];
}

/**
 * @param {Brush} brush
 * @param {Heat} heat
 * @param {number} width Of one cell.
 */
function drawHeat(brush, { ranks, rows, unit }, width) {
  const left = (/** @type {number} */ rank) => NAME_WIDTH + rank * width;
  brush.write("rank", 0, ROW, NAME_WIDTH, "faint");
  brush.write("max", brush.width - PEAK_WIDTH + 8, ROW, PEAK_WIDTH, "faint");
  for (const rank of roundTicks(0, ranks.length - 1, brush.width / 60).values) {
    brush.write(String(ranks[rank].number), left(rank) + 2, ROW, 50, "faint");
  }
  const chosen = chosenName();
  rows.forEach(({ function: name, qualifier, values }, index) => {
    const y = ROW * (index + HEADING_ROWS);
    const peak = values.reduce((most, value) => Math.max(most, value), 0);
    if (name === chosen) brush.use("found").fillRect(0, y, NAME_WIDTH - 4, ROW - 1);
    if (name === null) brush.write(qualifier ?? "", 0, y, NAME_WIDTH, "text", "600");
    else brush.write(shortName(name), 0, y, NAME_WIDTH - QUALIFIER_WIDTH);
    if (name !== null && qualifier)
      brush.write(qualifier, NAME_WIDTH - QUALIFIER_WIDTH + 6, y, QUALIFIER_WIDTH, "faint");
    brush.write(amount(peak, unit), brush.width - PEAK_WIDTH + 8, y, PEAK_WIDTH, "faint");
    // With more ranks than pixels, a pixel shows the largest of its ranks.
    for (let rank = 0, each = Math.ceil(1 / width); rank < values.length; rank += each) {
      brush.context.globalAlpha = 0.04 + (0.96 * Math.max(...values.slice(rank, rank + each))) / (peak || 1);
      brush.use("series0").fillRect(left(rank), y, each * width - Number(width > 6), ROW - 1);
    }
    brush.context.globalAlpha = 1;
  });
  let labelledUntil = 0;
  ranks.forEach(({ number, is_straggler }, rank) => {
    if (!is_straggler) return;
    brush.outline(left(rank) - 1, ROW * HEADING_ROWS - 1, width + 1, "accent", ROW * rows.length);
    if (left(rank) < labelledUntil) return;
    const room = 140;
    brush.write(`straggler: rank ${number}`, Math.min(left(rank), brush.width - room), 0, room, "accent", "600");
    labelledUntil = left(rank) + room;
  });
}

/** @param {Heat} heat */
export function showHeat(heat) {
  const { ranks, rows } = heat;
  const { body } = section("ranks", "Ranks", HEAT_HELP);
  const canvas = html("canvas", { tabindex: 0, role: "application", "aria-label": "Heat map of functions by rank" });
  const ramp = html("span", {}, "0", html("i", { class: "ramp" }), "the row's maximum");
  const outline = html("span", {}, html("i", { class: "outlined" }), "a straggler");
  body.append(
    html("div", { class: "scroller" }, canvas),
    html("p", { class: "legend" }, ramp, outline),
    ...notes(heat.notes),
  );
  const cellWidth = () => Math.max(canvas.clientWidth - NAME_WIDTH - PEAK_WIDTH, 1) / ranks.length;
  /** @type {HeatCell | undefined} */
  let cursor;

  function draw() {
    const brush = new Brush(canvas, ROW * (rows.length + HEADING_ROWS) + 1);
    drawHeat(brush, heat, cellWidth());
    if (cursor) brush.outline(NAME_WIDTH + cursor.rank * cellWidth(), ROW * (cursor.row + HEADING_ROWS), cellWidth());
  }

  /**
   * The first key goes to the first straggler.
   * @param {number} down
   * @param {number} across
   */
  function move(down, across) {
    const straggler = ranks.findIndex((rank) => rank.is_straggler);
    const next = cursor
      ? { row: cursor.row + down, rank: cursor.rank + across }
      : { row: 0, rank: Math.max(straggler, 0) };
    const lines = describeCell(heat, next);
    if (!lines) return;
    cursor = next;
    draw();
    showTipIn(lines, canvas, NAME_WIDTH + next.rank * cellWidth(), ROW * (next.row + HEADING_ROWS) + 6);
  }

  const cellAt = (/** @type {MouseEvent} */ { offsetX, offsetY }) => ({
    row: Math.floor(offsetY / ROW) - HEADING_ROWS,
    rank: Math.floor((offsetX - NAME_WIDTH) / cellWidth()),
  });
  const choose = (/** @type {HeatCell | undefined} */ cell) => {
    const name = cell && rows[cell.row]?.function;
    if (typeof name === "number") chooseName(name);
  };
  canvas.onclick = (event) => choose(cellAt(event));
  tooltip(canvas, (event) => {
    const cell = cellAt(event);
    return describeCell(heat, cell) ?? (rows[cell.row] && [heatLabel(rows[cell.row])]);
  });
  onKeys(canvas, {
    ArrowUp: () => move(-1, 0),
    ArrowDown: () => move(1, 0),
    ArrowLeft: () => move(0, -1),
    ArrowRight: () => move(0, 1),
    Enter: () => choose(cursor),
  });
  watch(["name"], draw);
  keepDrawn(draw);
}
