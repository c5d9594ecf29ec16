// Shows each part for which the page has data.

import { showChosen } from "./chosen.js";
import { listenToKeys, listenToPointer } from "./controls.js";
import { showFindings } from "./findings.js";
import { showFlames } from "./flame.js";
import { showHeat } from "./heat.js";
import { showHistograms } from "./histogram.js";
import { dotsOf, showLatency } from "./latency.js";
import { useNames } from "./names.js";
import { goTo, selected, watch } from "./selection.js";
import { showTables } from "./table.js";
import { TimelineView } from "./timeline.js";
import { showTrees } from "./tree.js";

/** The links to sections keep the rest of the selection. */
function followSections() {
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const id = link.getAttribute("data-section") ?? "";
      goTo(id);
      const first = document.getElementById(id)?.querySelector("[tabindex], button, select:not([hidden])");
      if (first instanceof HTMLElement) first.focus({ preventScroll: true });
    });
  }
  watch(["section"], () => document.getElementById(selected("section"))?.scrollIntoView());
}

/** @param {Page} page */
function showPage(page) {
  document.title = `${page.title} · Taillight`;
  document.querySelector("h1")?.append(page.title);
  document.querySelector("#subtitle")?.append(page.subtitle);
  useNames(page.names);
  const dots = dotsOf(page.why);
  showFindings(page, dots);
  if (page.heat) showHeat(page.heat);
  if (page.why) showLatency(page.why, dots, page.timeline !== null);
  if (page.timeline) {
    const view = new TimelineView(page.timeline, dots);
    listenToPointer(view);
    listenToKeys(view);
  }
  if (page.trees.length) showFlames(page.trees);
  if (page.trees[0]?.whole_before === null) showTrees(page.trees);
  if (page.tables.length) showTables(page.tables);
  if (page.histograms.length) showHistograms(page.histograms, page.histograms_left_out);
  showChosen(page.tables);
  followSections();
}

showPage(JSON.parse(document.querySelector("#data")?.textContent ?? ""));
