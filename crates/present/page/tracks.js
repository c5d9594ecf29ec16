// Lays a timeline's lanes out in rows, and finds what is in a row.

import { ROW } from "./brush.js";

/** @typedef {{title: string, pid: number, tid: number, lanes: number[], graphs: Graph[], open: boolean}} Group */
/** @typedef {{y: number, height: number, label: string, group: Group, lane?: number, depth?: number, graph?: Graph}} Track */

const OPEN_GROUPS = 4;
const FILLED_SHARE = 0.02;
const GRAPH_HEIGHT = 2 * ROW;
/** @type {Record<Lane["content"], string>} */
const LANE_LABELS = {
  states: "state",
  gaps: "lost data",
  calls: "calls",
  spans: "spans",
  probed: "probed",
  samples: "samples",
  requests: "stages",
};

/** @param {Timeline} timeline */
export function groupsOf({ lanes, canvases, graphs }) {
  /** @type {[Group[], Group[]]} */
  const [threads, requests] = [[], []];
  lanes.forEach(({ content, pid, tid, thread }, lane) => {
    const title =
      content === "requests"
        ? `${thread} requests (pid ${pid})`
        : `${thread} (pid ${pid}${pid === tid ? "" : `, tid ${tid}`})`;
    const into = content === "requests" ? requests : threads;
    if (!canvases[0].rows[lane]?.length) return;
    if (into.at(-1)?.title !== title)
      into.push({ title, pid, tid, lanes: [], graphs: [], open: into.length < OPEN_GROUPS });
    into.at(-1)?.lanes.push(lane);
  });
  const counters = graphs.length ? [{ title: "Counters", pid: 0, tid: 0, lanes: [], graphs, open: true }] : [];
  return [...counters, ...requests, ...threads];
}

/**
 * How many of a lane's rows to show. Deeper ones have next to nothing in this time.
 * @param {Canvas[]} canvases
 * @param {number} lane
 * @param {number} from
 * @param {number} to
 */
function depthOf(canvases, lane, from, to) {
  const isFilled = (/** @type {number[]} */ row) => {
    let missing = FILLED_SHARE * (to - from);
    for (let at = seek(row, from); at < row.length && row[at] <= to && missing > 0; at += 4) missing -= row[at + 1];
    return missing <= 0;
  };
  return 1 + Math.max(0, ...canvases.map(({ rows }) => rows[lane]?.findLastIndex(isFilled) ?? 0));
}

/**
 * A closed group shows only its states and gaps.
 * @param {Timeline} timeline
 * @param {Group[]} groups
 * @param {number} from
 * @param {number} to
 */
export function tracksOf({ lanes, canvases }, groups, from, to) {
  /** @type {Track[]} */
  const tracks = [];
  let y = 0;
  const add = (/** @type {Omit<Track, "y">} */ track) => {
    tracks.push({ ...track, y });
    y += track.height;
  };
  for (const group of groups) {
    add({ group, height: ROW + 3, label: `${group.open ? "▾" : "▸"} ${group.title}` });
    for (const graph of group.open ? group.graphs : []) add({ group, graph, height: GRAPH_HEIGHT, label: graph.name });
    for (const lane of group.lanes.filter((lane) => group.open || ["states", "gaps"].includes(lanes[lane].content))) {
      for (let depth = 0, rows = depthOf(canvases, lane, from, to); depth < rows; depth++) {
        add({ group, lane, depth, height: ROW, label: depth ? "" : LANE_LABELS[lanes[lane].content] });
      }
      y += 3;
    }
  }
  return { tracks, height: y };
}

/**
 * Makes each segment's first number its time. Call this once.
 * @param {Canvas} canvas
 */
export function accumulate(canvas) {
  for (const row of canvas.rows.flat()) for (let at = 4; at < row.length; at += 4) row[at] += row[at - 4];
}

/**
 * Where the first segment that ends after `time` is in the row.
 * @param {number[]} row
 * @param {number} time
 */
export function seek(row, time) {
  let [low, high] = [0, row.length / 4];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row[4 * middle] + row[4 * middle + 1] < time) low = middle + 1;
    else high = middle;
  }
  return 4 * low;
}
