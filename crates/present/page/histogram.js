// Durations, as a histogram and by percentile.

import { html, keepDrawn, legend, menu, section, svg } from "./dom.js";
import { logAxis, plot } from "./plot.js";
import { duration, figure } from "./units.js";

/** @param {Histogram[]} histograms */
export function showHistograms(histograms) {
  const { body, tools } = section("durations", "Durations", "The axes are logarithmic, so that a lone outlier shows.");
  const [counts, percentiles, keys] = [html("div"), html("div"), html("div")];
  let { series } = histograms[0];

  function draw() {
    const all = series.flatMap(({ buckets }) => buckets);
    const totals = series.map(({ buckets }) => buckets.reduce((sum, bucket) => sum + bucket[2], 0));
    const durations = logAxis(
      "duration",
      Math.min(...all.map((bucket) => bucket[0])),
      Math.max(...all.map((bucket) => bucket[1])),
      duration,
    );
    const short = (/** @type {number} */ count) => count.toLocaleString("en", { notation: "compact" });
    const left = plot(counts, durations, logAxis("count", 1, Math.max(...all.map((bucket) => bucket[2])), short));
    // The percentile at n is the one that one in n lies above.
    const nines = logAxis("percentile", 1, Math.max(...totals), (n) => `p${+(100 - 100 / n).toFixed(8)}`);
    const right = plot(percentiles, nines, durations);
    series.forEach(({ buckets }, index) => {
      const [colour, total] = [`var(--series${index})`, totals[index]];
      const points = [];
      let above = total;
      for (const [from, to, count] of buckets) {
        const box = {
          x: left.x(from),
          y: left.y(count),
          width: Math.max(left.x(to) - left.x(from), 1.5),
          height: left.y(0) - left.y(count),
        };
        const title = svg("title", {}, `${figure([from, to], "ns")}: ${figure(count, "count")}`);
        left.root.append(svg("rect", { ...box, fill: colour, opacity: series.length > 1 ? 0.55 : 1 }, title));
        points.push(`${right.x(total / above)} ${right.y(from)}`);
        above -= count;
        points.push(`${right.x(total / Math.max(above, 1))} ${right.y(to)}`);
      }
      right.root.append(
        svg("path", {
          class: "curve",
          stroke: colour,
          "stroke-dasharray": index ? "6 3" : "none",
          d: `M${points.join("L")}`,
        }),
      );
    });
    keys.replaceChildren(
      legend(series.map(({ label }, index) => [`series${index}`, `${label}: ${figure(totals[index], "count")} timed`])),
    );
  }

  tools.append(
    menu(
      "Name",
      histograms.map(({ name }) => name),
      (index) => {
        ({ series } = histograms[index]);
        draw();
      },
    ),
  );
  body.append(html("div", { class: "pair" }, counts, percentiles), keys);
  keepDrawn(draw);
}
