// A weighted tree as linked nodes, which the flame graph and the outline share.

import { menu } from "./dom.js";
import { shortName, wholeName } from "./names.js";
import { select, selected, watch } from "./selection.js";
import { amount, percent } from "./units.js";

/**
 * @typedef {object} Branch
 * @property {number} index Its place among the tree's nodes.
 * @property {number} depth The root's is 0.
 * @property {Name} name The root's is -1.
 * @property {number} weight
 * @property {number | null} before
 * @property {string} marks
 * @property {string[]} figures
 * @property {Branch} [parent]
 * @property {Branch[]} children
 */

/** @typedef {{tree: Tree, root: Branch, branches: Branch[]}} GrownTree */

/** A tooltip has this many characters of a name. */
const TIP_NAME_LENGTH = 600;
/** @type {Map<Tree, GrownTree>} */
const grownTrees = new Map();

/** @param {Tree} tree */
function grow(tree) {
  const before = tree.whole_before === null ? null : 0;
  /** @type {Branch} */
  const root = { index: -1, depth: 0, name: -1, weight: 0, before, marks: "", figures: [], children: [] };
  const path = [root];
  const branches = tree.nodes.map(([depth, name, weight, before, marks, figures], index) => {
    const parent = path[depth];
    path[depth + 1] = { index, depth: depth + 1, name, weight, before, marks, figures, parent, children: [] };
    parent.children.push(path[depth + 1]);
    return path[depth + 1];
  });
  for (const child of root.children) {
    root.weight += child.weight;
    if (root.before !== null) root.before += child.before ?? 0;
  }
  return { tree, root, branches };
}

/** @param {Tree[]} trees */
export function chosenTree(trees) {
  const tree = trees.find(({ title }) => title === selected("source")) ?? trees[0];
  const grown = grownTrees.get(tree) ?? grow(tree);
  grownTrees.set(tree, grown);
  return grown;
}

/**
 * @param {string} label
 * @param {Tree[]} trees
 */
export function sourceMenu(label, trees) {
  const titles = trees.map((tree) => tree.title);
  const choices = menu(label, titles, (index) => select({ source: titles[index], frame: "" }));
  watch(["source"], () => (choices.selectedIndex = trees.indexOf(chosenTree(trees).tree)));
  return choices;
}

/**
 * The branches that match and lie under no other that does, the heaviest first. So their weights add up.
 * @param {Branch} root
 * @param {(name: Name) => boolean} matches
 */
export function outermost(root, matches) {
  const found = [];
  const pending = [...root.children];
  for (let branch = pending.pop(); branch; branch = pending.pop()) {
    if (matches(branch.name)) found.push(branch);
    else for (const child of branch.children) pending.push(child);
  }
  return found.sort((a, b) => b.weight + (b.before ?? 0) - a.weight - (a.before ?? 0));
}

/**
 * The branch's callers, the root first.
 * @param {Branch} branch
 */
export function callersOf(branch) {
  const callers = [];
  for (let caller = branch.parent; caller; caller = caller.parent) callers.push(caller);
  return callers.reverse();
}

/**
 * The sum of some branches' weights, as a share of the whole. A comparison has one for each side.
 * @param {Branch[]} branches
 * @param {Tree} tree
 */
export function describeSum(branches, { unit, whole, whole_before }) {
  const weight = branches.reduce((sum, branch) => sum + branch.weight, 0);
  if (whole_before === null) return percent(weight / whole);
  const before = branches.reduce((sum, branch) => sum + (branch.before ?? 0), 0);
  const side = (/** @type {number} */ part, /** @type {number} */ all) =>
    `${amount(part, unit)} (${percent(part / (all || 1))})`;
  return `${side(before, whole_before)} before, and ${side(weight, whole)} after`;
}

/** @param {Branch} branch */
export function branchLabel({ name, marks }) {
  if (name < 0) return "all paths shown";
  return marks ? `${marks} ${shortName(name)}` : shortName(name);
}

/**
 * Its name, its figures, and what its marks mean.
 * @param {Branch} branch
 * @param {Tree} tree
 */
export function describeBranch(branch, tree) {
  const { name, marks, figures } = branch;
  if (name < 0) return [branchLabel(branch), describeSum([branch], tree)];
  const filled = figures.flatMap((text, column) => (text ? `${tree.headings[column]} ${text}` : []));
  const meanings = [...marks].flatMap((mark) => tree.notes.filter((note) => note.startsWith(`${mark} `)));
  const title = wholeName(name).length > TIP_NAME_LENGTH ? shortName(name) : wholeName(name);
  return [title, filled.join(", "), ...meanings, ...(name in tree.remarks ? [tree.remarks[name]] : [])];
}
