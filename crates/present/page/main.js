// Shows each part for which the page has data.

import { showFindings } from "./findings.js";
import { showFlames } from "./flame.js";
import { showHeat } from "./heat.js";
import { showHistograms } from "./histogram.js";
import { showLatency } from "./latency.js";
import { showTables } from "./table.js";
import { TimelineView } from "./timeline.js";
import { showTrees } from "./tree.js";

/** @param {Page} page */
function showPage(page) {
  document.title = `${page.title} · Taillight`;
  document.querySelector("h1")?.append(page.title);
  document.querySelector("#subtitle")?.append(page.subtitle);
  showFindings(page);
  if (page.heat) showHeat(page.heat);
  if (page.why) showLatency(page.why, (slow, scrolls) => timeline?.jump(slow, scrolls));
  const timeline = page.timeline && new TimelineView(page.timeline, page.names);
  if (page.trees.length) showFlames(page.trees, page.names);
  if (page.trees[0]?.nodes[0][5] === null) showTrees(page.trees, page.names);
  if (page.tables.length) showTables(page.tables);
  if (page.histograms.length) showHistograms(page.histograms);
}

showPage(JSON.parse(document.querySelector("#data")?.textContent ?? ""));
