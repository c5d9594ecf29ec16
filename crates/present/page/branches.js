// A weighted tree, as linked nodes.

import { figure } from "./units.js";

/** @typedef {{name: string, count: number, total: number, own: number, before: number | null, parent?: Branch, children: Branch[]}} Branch */

/**
 * @param {Tree} tree
 * @param {string[]} names
 */
export function grow(tree, names) {
  /** @type {Branch} */
  const root = { name: "all", count: 0, total: 0, own: 0, before: null, children: [] };
  const path = [root];
  for (const [depth, name, count, total, own, before] of tree.nodes) {
    path[depth + 1] = { name: names[name], count, total, own, before, parent: path[depth], children: [] };
    path[depth].children.push(path[depth + 1]);
    if (depth > 0) continue;
    root.total += total;
    if (before !== null) root.before = (root.before ?? 0) + before;
  }
  return root;
}

/**
 * @param {Branch} branch
 * @param {Branch} root
 * @param {Tree} tree
 */
export function weighed({ total, own, count, before }, root, { unit, counted }) {
  if (before !== null) return `${figure(before, unit)} before, and ${figure(total, unit)} after`;
  const times = count && unit === "ns" ? `, ${figure(count, "count")} ${counted}` : "";
  return `${figure(total, unit)}${unit === "ns" ? "" : ` ${counted}`} (${figure(total / root.total, "share")}), self ${figure(own, unit)}${times}`;
}
