// Lays a timeline's lanes out in tracks. A group is a thread, a name of request, or the counters.

import { ROW } from "./brush.js";
import { segmentsIn } from "./segments.js";
import { counted } from "./units.js";

/**
 * @typedef {object} Group
 * @property {string} title
 * @property {ThreadKey | null} thread
 * @property {Lane[]} lanes
 * @property {Graph[]} graphs
 * @property {boolean} open
 * @property {boolean} deep Whether it shows even the rows that are nearly empty.
 */

/**
 * One line of the timeline: a group's heading, a row of a lane, a graph, or the line for hidden rows.
 * @typedef {object} Track
 * @property {"heading" | "row" | "graph" | "deeper"} kind
 * @property {number} y
 * @property {number} height
 * @property {string} label
 * @property {Group} group
 * @property {Lane} [lane]
 * @property {number[]} [row]
 * @property {Graph} [graph]
 */

const OPEN_GROUPS = 4;
/** A lane shows its rows down to the last that is filled for this share of the time in view. */
const FILLED_SHARE = 0.02;
/** @type {Record<Lane["content"], string>} */
const LANE_LABELS = {
  states: "state",
  gaps: "lost data",
  calls: "calls",
  spans: "spans",
  probed: "probed",
  samples: "samples",
  requests: "stages",
  chosen: "its stages",
};

/** @param {Timeline} timeline */
export function groupsOf({ lanes, graphs }) {
  /** @type {Group[]} */
  const requests = [];
  /** @type {Group[]} */
  const threads = [];
  for (const lane of lanes) {
    const { title, thread, content } = lane;
    const into = content === "requests" ? requests : threads;
    if (into.at(-1)?.title !== title) {
      into.push({ title, thread, lanes: [], graphs: [], open: into.length < OPEN_GROUPS, deep: false });
    }
    into.at(-1)?.lanes.push(lane);
  }
  const counters = { title: "Counters", thread: null, lanes: [], graphs, open: true, deep: false };
  return [...(graphs.length ? [counters] : []), ...requests, ...threads];
}

/**
 * The group for the stages of a chosen request, which the lanes of requests may have had no room for.
 * @param {Dot} dot
 * @returns {Group}
 */
export function stageGroup({ headline, stages }) {
  const row = stages.flatMap(({ from, to, name }) => [from, to - from, name, 1]);
  /** @type {Lane} */
  const lane = { content: "chosen", thread: "", title: headline, rows: [row] };
  return { title: headline, thread: null, lanes: [lane], graphs: [], open: true, deep: false };
}

/**
 * How many of a lane's rows reach the last one that is filled for over `share` of a time range.
 * @param {Lane} lane
 * @param {number} from
 * @param {number} to
 * @param {number} share
 */
function rowsFilled({ rows }, from, to, share) {
  const isFilled = (/** @type {number[]} */ row) => {
    let missing = share * (to - from);
    for (const { length } of segmentsIn(row, from, to)) if ((missing -= length) <= 0) return true;
    return false;
  };
  return Math.max(1, rows.findLastIndex(isFilled) + 1);
}

/**
 * A closed group shows only its states and gaps.
 * @param {Group[]} groups
 * @param {number} from
 * @param {number} to
 */
export function tracksOf(groups, from, to) {
  /** @type {Track[]} */
  const tracks = [];
  let y = 0;
  const add = (/** @type {Omit<Track, "y">} */ track) => {
    tracks.push({ ...track, y });
    y += track.height;
  };
  for (const group of groups) {
    add({ kind: "heading", group, height: ROW + 3, label: `${group.open ? "▾" : "▸"} ${group.title}` });
    for (const graph of group.open ? group.graphs : []) {
      add({ kind: "graph", group, graph, height: 2 * ROW, label: graph.name });
    }
    for (const lane of group.lanes.filter((lane) => group.open || ["states", "gaps"].includes(lane.content))) {
      const used = rowsFilled(lane, from, to, 0);
      const shown = group.deep ? used : rowsFilled(lane, from, to, FILLED_SHARE);
      lane.rows.slice(0, shown).forEach((row, depth) => {
        add({ kind: "row", group, lane, row, height: ROW, label: depth ? "" : LANE_LABELS[lane.content] });
      });
      if (used > shown) {
        const label = `▸ ${counted(used - shown, "deeper row")} with little in this time`;
        add({ kind: "deeper", group, lane, height: ROW, label });
      }
      y += 3;
    }
  }
  return { tracks, height: y };
}

/**
 * The track in a new layout that stands for `old`: itself, or else the nearest of its lane or its group.
 * @param {Track[]} tracks
 * @param {Track} old
 */
export function sameTrack(tracks, { kind, group, lane, row, graph }) {
  const ofGroup = tracks.filter((track) => track.group === group);
  const ofLane = ofGroup.filter((track) => track.lane === lane);
  const same = ofLane.find((track) => track.kind === kind && track.row === row && track.graph === graph);
  return same ?? (lane && ofLane.at(-1)) ?? ofGroup.at(0);
}
