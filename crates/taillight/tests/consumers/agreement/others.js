// Filtered pages, long names, comparisons and MPI jobs.

import assert from "node:assert/strict";
import { assertSays, json } from "./figures.js";
import { ROW } from "./reader.js";

/** Each page has the JSON of its tree beside it. */
export async function filters(reader) {
  for (const [name, flags] of [
    ["named", "--name read_disk"],
    ["late", "--from 0.5s"],
  ]) {
    await reader.open(`${name}.html`, "#source=From+calls&search=read_disk");
    assert.ok((await reader.text("#filter")).startsWith(`Filtered by ${flags}.`));
    assert.doesNotMatch(await reader.text("#trust"), /Complete/);
    const { rows } = json(name);
    const { share } = rows.find((row) => row.path.at(-1) === "read_disk");
    assertSays(/search matches (\S+),/.exec(await reader.text("#flame > .status"))[1], share);
    for (const line of (await reader.rows("#tree table")).filter((line) => line.name !== "work")) {
      assertSays(line.share, rows.find((row) => row.path.at(-1) === line.name).share);
    }
  }
}

/** For stacks in which a method of a long template has a quarter of the samples, 200 calls deep. */
export async function longNames(reader) {
  await reader.open("page.html");
  for (const sought of ["::rehash(", "table<*>::re?ash", "Argument150"]) {
    assert.match(await reader.search(sought), /search matches 25\.0%/);
    assert.ok(await reader.pixelsOf("#flame canvas", "found"), "the match is in view");
  }
  assert.match(await reader.search("(("), /search matches no path/);
  await reader.search("rehash");
  const box = (selector) => reader.page.$eval(selector, (element) => element.getBoundingClientRect().toJSON());
  const [scroller, name] = [await box("#tree .scroller"), await box("#tree .found .link")];
  assert.ok(name.right <= scroller.right && name.top > scroller.top && name.bottom <= scroller.bottom);
  assert.equal(await reader.text("#tree .found .link"), "Table::rehash");
}

/** For stacks in which `parse` goes from 10 of 40 samples to 60 of 80. */
export async function comparison(reader) {
  await reader.open("page.html");
  assert.match(await reader.search("pars*"), /matches 10 \(25\.0%\) before, and 60 \(75\.0%\) after/);
  assert.match(await reader.text("#flame"), /plain mean .* trimmed means/);
  assert.match(await reader.text("#statistics"), /trimmed mean/);
}

/** For a job of two ranks, of which the second is a straggler. */
export async function ranks(reader) {
  const { rows, ranks, sample_ns } = json("ranks");
  await reader.open("page.html");
  const { left, top, width } = await reader.show("#ranks canvas");
  await reader.focus("#ranks canvas");
  for (let row = 0; row < 2; row++) await reader.press("ArrowDown");
  const meanSamples = (ranks[0].samples + ranks[1].samples) / 2;
  const shown = rows.filter((row) => row.max >= 0.01 * meanSamples).slice(0, 24);
  assert.ok(shown.some((row) => row.in_mpi));
  for (const [index, row] of shown.entries()) {
    const tip = await reader.press("ArrowDown");
    assert.equal(tip[0], row.in_mpi ? `${row.name} (in MPI)` : row.name);
    assertSays(/^rank 1 .*, a straggler: (.*)$/.exec(tip[1])[1], row.self_by_rank[1] * sample_ns);
    assert.deepEqual(await reader.hover(left + width - 100, top + (index + 4.5) * ROW), tip);
  }

  // A row with its own scale has one cell in the full colour, however little time it has.
  const cell = (width - 370) / 2 - 4;
  assert.ok((await reader.pixelsOf("#ranks canvas", "series0")) > shown.length * cell * (ROW - 5));
  assert.ok(await reader.pixelsOf("#ranks canvas", "accent"), "the straggler is outlined");

  await reader.page.setViewport({ width: 320, height: 600 });
  await reader.open("page.html");
  await reader.focus("#ranks canvas");
  assert.match((await reader.press("ArrowDown"))[1], /a straggler/, "a window narrower than the names works too");
}
