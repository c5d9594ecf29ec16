// What the timeline's marks are called, and what their tooltips say.

import { tintOf } from "./brush.js";
import { shortName } from "./names.js";
import { amount, counted, duration, moment } from "./units.js";

/** @typedef {import("./segments.js").Segment} Segment */

/**
 * A colour and a meaning for each code in a lane of states.
 * @type {[string, string][]}
 */
export const STATES = [
  ["running", "running"],
  ["preempted", "preempted"],
  ["blocked", "blocked"],
  ["recorder", "stopped by the recorder"],
];
/** @type {[string, string]} */
export const LOST = ["lost", "lost or not saved"];

/**
 * Whether the lane's segments have names, and not codes.
 * @param {Lane} lane
 */
export function hasNames({ content }) {
  return content !== "states" && content !== "gaps";
}

/**
 * @param {Lane} lane
 * @param {Segment} segment
 */
export function appearance(lane, { name }) {
  if (hasNames(lane)) return { colour: tintOf(shortName(name)), label: shortName(name) };
  const [colour, label] = lane.content === "states" ? STATES[name] : LOST;
  return { colour, label };
}

/**
 * @param {Lane} lane
 * @param {Segment} segment
 */
export function describeSegment(lane, segment) {
  const { label } = appearance(lane, segment);
  const { from, length, count } = segment;
  const isSampled = lane.content === "samples";
  const bound = count === 0 ? "at least " : isSampled ? "about " : "";
  const lines = [
    count > 1 ? `${counted(count, "merged mark")}, among them ${label}` : label,
    `${bound}${duration(length)}, from ${moment(from, length < 1000 ? 9 : 6)}`,
    lane.title,
  ];
  if (count === 0) lines.push("Its start or its end was not seen, or is outside the selected time.");
  if (isSampled) lines.push("This is inferred from samples, and may be several calls.");
  else if (["calls", "spans", "probed"].includes(lane.content)) lines.push("As recorded, with the hooks' cost in it.");
  return lines;
}

/**
 * Undefined outside the graph.
 * @param {Graph} graph
 * @param {number} index
 */
export function describeValue({ name, unit, are_peaks, from, interval, values }, index) {
  const value = values[index];
  if (value === undefined) return undefined;
  const figure = value === null ? "not measured" : `${are_peaks ? "at most " : ""}${amount(value, unit)}`;
  return [name, `${figure}, in ${duration(interval)} from ${moment(from + index * interval, 6)}`];
}
