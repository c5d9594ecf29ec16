// A plot with two axes.

import { svg } from "./dom.js";
import { roundTicks } from "./units.js";

/** @typedef {{title: string, from: number, to: number, ticks: [number, string][], log?: boolean}} Axis */

/**
 * @param {string} title
 * @param {number} from
 * @param {number} to
 * @param {(value: number, step: number) => string} label
 * @returns {Axis}
 */
export function linearAxis(title, from, to, label) {
  const { values, step } = roundTicks(from, to, 6);
  return { title, from, to: Math.max(to, from + 1), ticks: values.map((value) => [value, label(value, step)]) };
}

/**
 * @param {string} title
 * @param {number} least
 * @param {number} most
 * @param {(value: number, step: number) => string} label
 * @returns {Axis}
 */
export function logAxis(title, least, most, label) {
  const [from, to] = [Math.max(least, 1) / 1.5, Math.max(most, 1) * 1.5];
  const powers = Array.from({ length: 19 }, (_, power) => 10 ** power);
  const values = powers.flatMap((power) => (to / from < 300 ? [1, 2, 5] : [1]).map((times) => times * power));
  const inside = values.filter((value) => value >= from && value <= to);
  const shown = inside.filter((_, index) => inside.length < 9 || index % 2 === 0);
  return { title, from, to, log: true, ticks: shown.map((value) => [value, label(value, value)]) };
}

/**
 * @param {Axis} axis
 * @param {number} first
 * @param {number} last
 */
function scale({ from, to, log }, first, last) {
  const bend = (/** @type {number} */ value) => (log ? Math.log(Math.max(value, from)) : value);
  return (/** @type {number} */ value) =>
    first + ((last - first) * (bend(value) - bend(from))) / (bend(to) - bend(from));
}

/**
 * Fills `holder` with an empty plot. `x` and `y` turn values into positions in it.
 * @param {HTMLElement} holder
 * @param {Axis} across
 * @param {Axis} up
 */
export function plot(holder, across, up, height = 280) {
  const [width, left, bottom] = [holder.clientWidth, 74, height - 42];
  const [x, y] = [scale(across, left, width - 20), scale(up, bottom, 12)];
  const root = svg("svg", { width, height, role: "group", "aria-label": `${up.title} against ${across.title}` });
  for (const [value, label] of across.ticks) {
    root.append(svg("path", { class: "grid", d: `M${x(value)} 12V${bottom + 4}` }));
    root.append(svg("text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, label));
  }
  for (const [value, label] of up.ticks) {
    root.append(svg("path", { class: "grid", d: `M${left - 4} ${y(value)}H${width - 20}` }));
    root.append(svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, label));
  }
  const middle = { class: "title", "text-anchor": "middle" };
  root.append(
    svg("text", { ...middle, x: (left + width) / 2, y: height - 5 }, across.title),
    svg("text", { ...middle, transform: `translate(11 ${bottom / 2}) rotate(-90)` }, up.title),
  );
  holder.replaceChildren(root);
  return { root, x, y };
}
