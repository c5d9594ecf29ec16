// The page of the program `workers`: 17 threads, 32,000 requests and a muted function.

import assert from "node:assert/strict";
import { assertEstimate, assertSays, isMoment, json, says } from "./figures.js";
import { ROW } from "./reader.js";
import { checkOverviewIsMerged, checkTimeline, checkZoomKeepsItsPlace } from "./timeline.js";

async function checkFindings(reader) {
  const { findings } = json("summary");
  assert.ok(findings.length);
  assert.deepEqual(
    await reader.texts("#findings li > :first-child"),
    findings.map((finding) => finding.text),
  );
}

async function checkCauses(reader, slow) {
  const [, id, took, at] = /^get (\d+) took (.*?), .* at (\S+) on/.exec(await reader.text("#causes h3"));
  assert.ok(Number(id) === slow.id && isMoment(at, slow.time_ns), `${id} at ${at} is not ${slow.id}`);
  assertSays(took, slow.duration_ns);
  const cause = slow.causes.find((cause) => cause.ns > slow.duration_ns / 100);
  const lines = await reader.texts("#causes table:first-of-type td:first-child");
  assert.ok(
    lines.some((line) => says(line, cause.ns)),
    `${lines} lack ${cause.ns}`,
  );
}

async function checkDots(reader) {
  const { rows } = json("why");
  await reader.focus("#latency .plot");
  for (const slow of rows.slice(1, 30)) {
    await reader.press("ArrowDown");
    await checkCauses(reader, slow);
  }
  await reader.open("page.html", `#dot=${rows.length - 1}`);
  await checkCauses(reader, rows.at(-1));

  const plot = await reader.show("#latency .plot");
  const { x, y } = await reader.page.$eval(".slow:nth-last-child(2)", (dot) => dot.getBoundingClientRect().toJSON());
  await reader.page.mouse.click(x + 4, y + 4);
  await checkCauses(reader, rows[Number(/dot=(\d+)/.exec(await reader.hash())[1])]);
  const causes = await reader.page.$eval("#causes", (causes) => causes.getBoundingClientRect().toJSON());
  assert.ok(causes.left >= plot.right && causes.top < plot.bottom, "the causes are beside the plot");
  await reader.back();
  await checkCauses(reader, rows.at(-1));

  await reader.open("page.html", `#dot=${rows.length}`);
  assert.match(await reader.text("#causes"), /taillight why --from \S+ --to \S+/);
}

/** Walks the whole flame graph with the keyboard, and finds the same tooltips with the pointer. */
async function checkFlameGraph(reader) {
  const { rows } = json("tree");
  await reader.open("page.html", "#source=From+calls");
  await reader.show("#flame canvas");
  await reader.focus("#flame canvas");
  const tips = new Map();
  async function walk(path) {
    const callees = rows.filter((row) => String(row.path.slice(0, -1)) === String(path));
    for (const [index, row] of callees.entries()) {
      const tip = await reader.press(index ? "ArrowRight" : "ArrowDown");
      const figures = Object.fromEntries(tip[1].split(", ").map((figure) => figure.split(/ (.*)/)));
      assert.equal(tip[0], row.path.at(-1));
      assertSays(figures.share, row.share);
      assertSays(figures.calls, row.count);
      assertEstimate(figures.total, row.total_ns, row.raw_total_ns);
      assertEstimate(figures.self, row.self_ns, row.raw_self_ns);
      assert.equal(/^\* muted/.test(tip[2]), row.muted);
      tips.set(String(row.path), tip);
      await walk(row.path);
    }
    if (callees.length) await reader.press("ArrowUp");
  }
  await walk([]);
  assert.equal(tips.size, rows.length);

  const muted = json("calls").rows.find((row) => row.name === "poll_ring");
  const remark = tips.get("main,poll_ring").at(-1);
  const [, coverage, samples] = /traced for (\S+) of the run. It has (\S+) of the samples/.exec(remark);
  assertSays(coverage, muted.coverage);
  assertSays(samples, muted.sample_share);

  const { left, top } = await reader.show("#flame canvas");
  assert.deepEqual(await reader.hover(left + 5, top + 3.5 * ROW), tips.get("serve,handle,lookup"));

  const sum = (names) => rows.reduce((sum, row) => sum + (names.includes(row.path.at(-1)) ? row.share : 0), 0);
  for (const [sought, names] of [
    ["WORK", ["work"]],
    ["??c*de", ["decode", "encode"]],
  ]) {
    assertSays(/search matches (\S+),/.exec(await reader.search(sought))[1], sum(names));
    assert.ok(await reader.pixelsOf("#flame canvas", "found"), "even a thin match is drawn");
  }

  await reader.search("poll_ring");
  const line = (await reader.rows("#tree table")).find((line) => line.name === "poll_ring");
  const row = rows.find((row) => row.muted);
  assert.ok(line.isFound && line.marks === "*" && line.function.includes(remark));
  assertSays(line.share, row.share);
  assertEstimate(line.total, row.total_ns, row.raw_total_ns);
}

async function checkTables(reader) {
  await reader.open("page.html", "#table=Calls");
  const lines = await reader.rows("#statistics table");
  const { rows } = json("calls");
  assert.equal(lines.length, rows.length);
  const marks = { "*": "muted", "#": "counted", "^": "removed", "+": "calls_muted", "~": "too_short", "!": "inferred" };
  for (const [index, row] of rows.entries()) {
    const line = lines[index];
    assert.equal(line.name, row.name);
    assertSays(line.calls, row.count);
    assert.equal(line.calls.startsWith("≥"), row.count_is_lower_bound);
    for (const name of ["total", "self", "min", "p50", "p99", "max"]) {
      assertEstimate(line[name], row[`${name}_ns`], row[`raw_${name}_ns`]);
    }
    assert.deepEqual(
      [...line.marks],
      Object.keys(marks).filter((mark) => row[marks[mark]]),
    );
  }

  await reader.open("page.html", "#table=Samples");
  const sampled = json("samples").rows;
  for (const [index, line] of (await reader.rows("#statistics table")).entries()) {
    assert.equal(line.name, sampled[index].name);
    assertSays(line.self, sampled[index].self_share);
    assertSays(line.total, sampled[index].total_share);
  }
}

async function checkDurations(reader, name) {
  const [all, ...groups] = json(`histogram-${name}`).rows;
  await reader.open("page.html", `#name=${name}`);
  const lines = await reader.rows("#durations .buckets");
  assert.equal(lines.length, all.buckets.length);
  for (const [index, { from_ns, count }] of all.buckets.entries()) {
    assertSays(lines[index].duration.split(" – ")[0], from_ns);
    assertSays(lines[index].calls, count);
    if (groups.length < 2 || groups[0].group !== "path") continue;
    assertSays(lines[index].A || "0", groups[0].buckets.find((bucket) => bucket.from_ns === from_ns)?.count ?? 0);
  }
  assert.match(await reader.text("#durations"), /Hooks cost .* a call, which is subtracted/);
  if (groups.length < 2) return;
  const paths = await reader.rows("#durations .paths table");
  assert.equal(paths.length, groups.length);
  for (const [index, group] of groups.entries()) {
    assertSays(paths[index].calls, group.count);
    assertSays(paths[index].share, group.count / all.count);
    assertEstimate(paths[index].p99, group.p99_ns, group.raw_p99_ns);
  }
}

async function checkChoosing(reader) {
  async function assertChosen(name) {
    assert.equal(await reader.text("#chosen h2"), name);
    assert.match(await reader.text("#flame > .status"), new RegExp(`${name} has `));
    assert.match(await reader.text("#durations h3"), new RegExp(`^${name}: `));
    for (const table of ["#statistics table", "#tree table"]) {
      const found = (await reader.rows(table)).filter((line) => line.isFound);
      assert.deepEqual([...new Set(found.map((line) => line.name))], [name]);
    }
  }
  await reader.open("page.html", "#table=Calls&source=From+calls");
  await reader.click("#statistics", "read_disk");
  await assertChosen("read_disk");
  await reader.click("#tree", "handle");
  await assertChosen("handle");
  await reader.show("#timeline canvas");
  assert.ok(await reader.pixelsOf("#timeline canvas", "found"));
  await reader.back();
  await assertChosen("read_disk");
  await reader.open("page.html", await reader.hash());
  await assertChosen("read_disk");
}

export async function workers(reader) {
  await reader.open("page.html");
  await checkFindings(reader);
  await checkOverviewIsMerged(reader);
  await checkDots(reader);
  const dot = json("dot");
  await checkTimeline(reader, dot, json("why").rows[dot]);
  await checkZoomKeepsItsPlace(reader);
  await checkFlameGraph(reader);
  await checkTables(reader);
  for (const name of ["lookup", "work"]) await checkDurations(reader, name);
  await checkChoosing(reader);
}
