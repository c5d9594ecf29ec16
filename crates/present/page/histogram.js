// Durations, as the buckets and paths of `--view histogram`, and by percentile.

import { html, keepDrawn, legend, menu, notes, section, svg } from "./dom.js";
import { chooseName, chosenName, shortName, wholeName } from "./names.js";
import { logAxis, plot } from "./plot.js";
import { watch } from "./selection.js";
import { plainTable } from "./sheet.js";
import { amount, duration } from "./units.js";

/**
 * The whole of a split histogram is grey, so that its parts stand out.
 * @param {Histogram} histogram
 * @param {number} index
 */
function seriesColour({ is_split, series }, index) {
  if (!is_split || series.length === 1) return `series${index}`;
  return index === 0 ? "whole" : `series${index - 1}`;
}

/** @param {Bucket[]} buckets */
function totalOf(buckets) {
  return buckets.reduce((sum, [, , count]) => sum + count, 0);
}

/**
 * A line for each bucket, with a count for each series.
 * @param {Histogram} histogram
 */
function bucketTable(histogram) {
  const { is_split, series } = histogram;
  const all = series.flatMap(({ buckets }) => buckets);
  const edges = [...new Map(all.map(([from, to]) => [from, to]))].sort(([a], [b]) => a - b);
  const largest = Math.max(...all.map(([, , count]) => count));
  const part = (/** @type {number} */ count, /** @type {number} */ index) =>
    count
      ? html("i", { style: `width: ${(100 * count) / largest}%; background: var(--${seriesColour(histogram, index)})` })
      : "";
  const line = (/** @type {[number, number]} */ [from, to]) => {
    const counts = series.map(({ buckets }) => buckets.find(([start]) => start === from)?.[2] ?? 0);
    const inNoPart = counts.slice(1).reduce((rest, count) => rest - count, counts[0]);
    const bars = is_split
      ? [html("div", {}, ...counts.map(part).slice(1), part(inNoPart, 0))]
      : counts.map((count, index) => html("div", { class: "half" }, part(count, index)));
    return html(
      "tr",
      {},
      html("td", {}, `${duration(from)} – ${duration(to)}`),
      ...counts.map((count) => html("td", {}, count ? amount(count, "count") : "")),
      html("td", { class: "bars" }, ...bars),
    );
  };
  const headings = ["duration", ...(is_split ? series.map(({ label }) => label) : ["before", "after"]), ""];
  const head = html("thead", {}, html("tr", {}, ...headings.map((heading) => html("th", {}, heading))));
  return html("table", { class: "buckets" }, head, html("tbody", {}, ...edges.map(line)));
}

/**
 * @param {HTMLElement} holder
 * @param {Histogram} histogram
 */
function drawPercentiles(holder, histogram) {
  const curves = histogram.series.map(({ buckets, fine }) => (fine.length ? fine : buckets));
  const all = curves.flat();
  const shortest = Math.min(...all.map(([from]) => from));
  const longest = Math.max(...all.map(([, to]) => to));
  // The percentile at n is the one that one in n lies above.
  const nines = logAxis("percentile", 1, Math.max(...curves.map(totalOf)), (n) => `p${+(100 - 100 / n).toFixed(8)}`);
  const { root, x, y } = plot(holder, nines, logAxis("duration", shortest, longest, duration));
  curves.forEach((buckets, index) => {
    const total = totalOf(buckets);
    const points = [];
    let above = total;
    for (const [from, to, count] of buckets) {
      points.push(`${x(total / above)} ${y(from)}`);
      above -= count;
      points.push(`${x(total / Math.max(above, 1))} ${y(to)}`);
    }
    const style = { stroke: `var(--${seriesColour(histogram, index)})`, "stroke-dasharray": index ? "6 3" : "none" };
    root.append(svg("path", { class: "curve", ...style, d: `M${points.join("L")}` }));
  });
}

/** @param {Histogram} histogram */
function seriesLegend(histogram) {
  const meaning = (/** @type {Series} */ { label }, /** @type {number} */ index) => {
    if (!histogram.is_split) return `${index ? "after" : "before"}, ${label}`;
    return index ? `path ${label}` : `all ${label}`;
  };
  return legend(histogram.series.map((series, index) => [seriesColour(histogram, index), meaning(series, index)]));
}

/**
 * @param {Histogram[]} histograms
 * @param {string | null} leftOut
 */
export function showHistograms(histograms, leftOut) {
  const help =
    "Buckets widen with the duration, and empty ones are left out. A path is the set of functions that a call called.";
  const { body, tools } = section("durations", "Durations", help);
  const content = html("div");
  const percentiles = html("div");
  const titleOf = (/** @type {Histogram} */ { name, qualifier }) =>
    qualifier ? `${shortName(name)} (${qualifier})` : shortName(name);
  const choices = menu("Name", histograms.map(titleOf), (index) => {
    chooseName(histograms[index].name);
    show();
  });

  function show() {
    const name = chosenName();
    // Several histograms may have one name, and then the menu says which is meant.
    if (histograms[choices.selectedIndex].name !== name) {
      choices.selectedIndex = Math.max(
        histograms.findIndex((histogram) => histogram.name === name),
        0,
      );
    }
    const histogram = histograms[choices.selectedIndex];
    const { summary, in_common, paths } = histogram;
    const lacksChosen = name >= 0 && histogram.name !== name;
    content.replaceChildren(
      lacksChosen ? html("p", { class: "warning" }, `The page has no durations of ${shortName(name)}.`) : "",
      html("h3", {}, summary ? `${titleOf(histogram)}: ${summary}` : titleOf(histogram)),
      html("div", { class: "pair" }, html("div", { class: "scroller" }, bucketTable(histogram)), percentiles),
      seriesLegend(histogram),
      in_common ? html("p", {}, in_common) : "",
      paths ? html("div", { class: "scroller paths" }, plainTable(paths)) : "",
      ...notes([
        ...new Set([...(paths?.notes ?? []), ...histogram.notes.map(wholeName), ...(leftOut ? [leftOut] : [])]),
      ]),
    );
    drawPercentiles(percentiles, histogram);
  }

  tools.append(choices);
  body.append(content);
  watch(["name"], show);
  keepDrawn(() => drawPercentiles(percentiles, histograms[choices.selectedIndex]));
}
