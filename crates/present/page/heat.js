// Each function's self time on each rank.

import { Brush, ROW } from "./brush.js";
import { html, keepDrawn, section, tooltip } from "./dom.js";
import { figure, roundTicks } from "./units.js";

const NAME_WIDTH = 230;

/** @param {Heat} heat */
export function showHeat({ ranks, rows, unit }) {
  const { body } = section(
    "ranks",
    "Ranks",
    "Each function's self time on each rank. An uneven row is an imbalance. The table of statistics has the same figures.",
  );
  const canvas = html("canvas", { role: "img", "aria-label": "Heat map of functions by rank" });
  const peak = rows.reduce((most, { values }) => Math.max(most, ...values), 0);
  const cell = () => (canvas.clientWidth - NAME_WIDTH) / ranks.length;
  body.append(
    canvas,
    html(
      "p",
      { class: "legend" },
      html("span", {}, "0", html("i", { class: "ramp" }), figure(peak, unit), unit === "ns" ? "" : " samples"),
    ),
  );
  tooltip(canvas, ({ offsetX, offsetY }) => {
    const [row, rank] = [rows[Math.floor(offsetY / ROW) - 1], Math.floor((offsetX - NAME_WIDTH) / cell())];
    return row && ranks[rank] ? [row.name, `${ranks[rank]}: ${figure(row.values[rank], unit)}`] : undefined;
  });
  keepDrawn(() => {
    const [brush, width] = [new Brush(canvas, ROW * (rows.length + 1)), cell()];
    for (const rank of roundTicks(0, ranks.length - 1, brush.width / 140).values)
      brush.write(ranks[rank], NAME_WIDTH + rank * width, 0, Math.max(width, 110), "faint");
    rows.forEach(({ name, values }, index) => {
      const y = ROW * (index + 1);
      brush.write(name, 0, y, NAME_WIDTH - 8);
      // With more ranks than pixels, a pixel shows the largest of its ranks.
      for (let rank = 0, each = Math.ceil(1 / width); rank < values.length; rank += each) {
        brush.context.globalAlpha = 0.04 + (0.96 * Math.max(...values.slice(rank, rank + each))) / peak;
        brush.use("series0").fillRect(NAME_WIDTH + rank * width, y, each * width - Number(width > 6), ROW - 1);
      }
      brush.context.globalAlpha = 1;
    });
  });
}
