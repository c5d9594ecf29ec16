// The timeline of the program `workers`, against the events of single threads.

import assert from "node:assert/strict";
import { isMoment, json, says } from "./figures.js";
import { ROW } from "./reader.js";

const STATES = ["running", "preempted", "blocked"];
/** Where the first thread's rows are, under a chosen request: past the ruler, two headings and the stages. */
const STAGES_Y = 24 + 20 + ROW / 2;
const STATE_Y = STAGES_Y + 20 + 20;
const CALLS_Y = STATE_Y + 20;
const GUTTER = 118;

/** A thread's calls and states, and the stages of the request `id`, each with its true start and length. */
function marksOf(events, id) {
  const marks = { calls: [], states: [], stages: [] };
  let state;
  let stage;
  for (const { event, name, time_ns, raw_ns, ...row } of events) {
    if (event === "exit") marks.calls.push({ name, from: time_ns - raw_ns, length: raw_ns });
    if (STATES.includes(event) && event !== state?.name) {
      if (state) marks.states.push({ ...state, length: time_ns - state.from });
      state = { name: event, from: time_ns };
    }
    if (event.startsWith("request_") && row.id === id) {
      if (stage) marks.stages.push({ ...stage, length: time_ns - stage.from });
      stage = { name: row.stage ?? "begin", from: time_ns };
    }
  }
  return marks;
}

/** The one of `marks` that a tooltip describes. Undefined for a merged mark, which is no one event. */
function markOf(tip, marks) {
  if (tip[0].includes("merged")) return undefined;
  const [, length, from] = /^(.*), from (.*)$/.exec(tip[1]);
  const mark = marks.find((mark) => mark.name === tip[0] && isMoment(from, mark.from) && says(length, mark.length));
  assert.ok(mark, `the JSON has no ${tip.join(" / ")}`);
  return mark;
}

/** The tooltips along one row of the canvas. */
async function sweep(reader, y, steps) {
  const { left, top, width } = await reader.show("#timeline canvas");
  const tips = [];
  for (let step = 0; step <= steps; step++) {
    tips.push(await reader.hover(left + GUTTER + 2 + ((width - GUTTER - 6) * step) / steps, top + y));
  }
  return tips;
}

/** The dot must be a request that only slept, so that its thread is open and comes first. */
export async function checkTimeline(reader, dot, slow) {
  const marks = marksOf(json("events").rows, slow.id);
  const isOwn = (tip) => tip[2].includes(`tid ${slow.tid})`);
  await reader.open("page.html", `#dot=${dot}`);

  const stages = (await sweep(reader, STAGES_Y, 6)).filter((tip) => tip.length);
  assert.ok(stages.length >= 3 && stages.every((tip) => tip[2].startsWith(`get ${slow.id} took`)), `${stages}`);
  assert.ok(stages.map((tip) => markOf(tip, marks.stages)).some((stage) => stage.length > slow.duration_ns / 2));
  assert.match(await reader.text("#timeline"), /[\d,]+ requests are left out/);

  // Twice the width has both edges of the window of detail in view.
  await reader.click("#timeline", "Zoom out");
  const seen = new Set();
  for (let depth = 0; depth < 4; depth++) {
    for (const tip of await sweep(reader, CALLS_Y + depth * ROW, 12)) {
      assert.ok(tip.length || depth > 0, "the outermost call has no hole");
      if (tip.length && isOwn(tip)) seen.add(markOf(tip, marks.calls));
    }
  }
  for (const name of ["serve", "read_disk"]) {
    assert.equal([...seen].filter((mark) => mark?.name === name).length, 1, `${name} is one mark`);
  }
  for (const tip of await sweep(reader, STATE_Y, 24)) assert.ok(tip.length && isOwn(tip), "states have no hole");

  await reader.focus("#timeline .scroller");
  for (let row = 0; row < 3; row++) await reader.press("ArrowDown");
  const sleep = markOf(await reader.press("ArrowDown"), marks.states);
  assert.ok(sleep.name === "blocked" && sleep.length > slow.duration_ns / 2, "the keyboard reads the long sleep");
  for (let before = sleep, step = 0; step < 8; step++) {
    const tip = await reader.press("ArrowLeft");
    const mark = tip[0] === "stopped by the recorder" ? undefined : markOf(tip, marks.states);
    assert.ok(mark || step > 1, "the window of detail has the shortest states");
    if (!mark) break;
    assert.equal(mark.from + mark.length, before.from);
    before = mark;
  }
  await reader.press("Escape");

  for (let zooms = 0; zooms < 6; zooms++) {
    await reader.click("#timeline", "Zoom in");
    const { left, top, width } = await reader.show("#timeline canvas");
    assert.ok(isOwn(await reader.hover(left + width / 2, top + CALLS_Y)), "zooming keeps the thread in view");
  }
}

/** Far from any slow instance short marks are merged, or else the recording tests no window of detail. */
export async function checkOverviewIsMerged(reader) {
  const counts = await reader.page.$eval(
    "#data",
    (data) =>
      JSON.parse(data.textContent)
        .timeline.lanes.map(({ rows }) => rows.flat().filter((count, at) => at % 4 === 3 && count > 1))
        .flat().length,
  );
  assert.ok(counts > 1000, `${counts} marks are merged`);
}

/** Zooming changes how many rows the threads above have, and must not move the thread under the pointer. */
export async function checkZoomKeepsItsPlace(reader) {
  await reader.open("page.html");
  await reader.page.$eval("#timeline .scroller", (scroller) => (scroller.scrollTop = scroller.scrollHeight));
  const { left, top, width, height } = await reader.show("#timeline .scroller");
  const x = left + width / 2;
  let y = top + height - 4 * ROW;
  let tip;
  while ((tip = await reader.hover(x, y)).length < 3) y -= ROW / 2;
  await reader.page.$eval("#timeline .scroller", (scroller) => scroller.focus({ preventScroll: true }));
  for (let zooms = 0; zooms < 8; zooms++) await reader.press("+");
  assert.equal((await reader.hover(x + 1, y))[2], tip[2]);
}
