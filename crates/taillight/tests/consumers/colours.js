// colours.js FILE: checks that the colours within each legend of a page can be told apart, light and dark.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { withPage } from "./browser.js";

const LEGENDS = [
  ["code", "blocked", "preempted", "page_faults", "queued", "awaiting", "executor", "recorder", "unexplained"],
  ["running", "preempted", "blocked", "recorder", "lost", "found"],
  ["whole", "series0", "series1", "series2", "series3"],
  ["less2", "less1", "even", "more1", "more2"],
  ...[0, 1, 2, 3, 4, 5].map((tint) => [`tint${tint}`, "found"]),
];
/** A distance in Oklab, where about 0.02 is just noticeable. */
const LEAST_DISTANCE = 0.055;

await withPage(async (page) => {
  await page.goto(pathToFileURL(process.argv[2]).href);
  const oklab = (name) =>
    page.evaluate((name) => {
      document.body.style.color = `oklab(from var(--${name}) l a b)`;
      return getComputedStyle(document.body).color.slice("oklab(".length, -1).split(" ").map(Number);
    }, name);
  const alike = [];
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    for (const names of LEGENDS) {
      for (const [index, first] of names.entries()) {
        for (const second of names.slice(index + 1)) {
          const [a, b] = [await oklab(first), await oklab(second)];
          const distance = Math.hypot(...a.map((value, axis) => value - b[axis]));
          if (!(distance >= LEAST_DISTANCE)) alike.push(`${colorScheme}: ${first} and ${second}, ${distance}`);
        }
      }
    }
  }
  assert.deepEqual(alike, []);
});
