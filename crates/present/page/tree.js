// The weighted tree as an outline, which unfolds.

import { callersOf, chosenTree, outermost, sourceMenu } from "./branches.js";
import { button, html, notes, scrollWithin, section } from "./dom.js";
import { chosenName, nameButton, shortName } from "./names.js";
import { nameMatcher } from "./search.js";
import { selected, watch } from "./selection.js";
import { counted } from "./units.js";

/** @typedef {import("./branches.js").Branch} Branch */

const TREE_HELP =
  "Each path's total, and the part of that in the function itself. An only callee has ↳ in place of more indentation.";
/** A path with this share starts unfolded. */
const UNFOLDED_SHARE = 0.2;
/** A function lists this many callees, until the reader asks for all. */
const CALLEES_SHOWN = 50;
/** Deeper levels get a number, and no more indentation. */
const MAX_INDENT = 24;
/** The outline unfolds to this many of the heaviest matches. */
const MATCHES_UNFOLDED = 5;

class OutlineView {
  /** @type {Map<Branch, boolean>} */
  unfolded = new Map();
  /** @type {Set<Branch>} */
  listedInFull = new Set();
  /** @type {Map<Branch, HTMLElement>} */
  lines = new Map();
  /** @type {number[]} */
  columns = [];
  isFound = nameMatcher("");

  /** @param {Tree[]} trees */
  constructor(trees) {
    const { body, tools } = section("tree", "Tree", TREE_HELP);
    this.trees = trees;
    this.scroller = html("div", { class: "scroller" });
    this.footer = html("div");
    tools.append(sourceMenu("Source of the tree", trees));
    body.append(this.scroller, this.footer);
    watch(["source", "search", "name"], () => this.follow());
  }

  follow() {
    const { tree, root, branches } = chosenTree(this.trees);
    const name = chosenName();
    const isSought = nameMatcher(selected("search"));
    this.isFound = (other) => other === name || isSought(other);
    this.columns = [...tree.headings.keys()].filter((column) => branches.some((branch) => branch.figures[column]));
    this.footer.replaceChildren(...notes(tree.notes));
    const found = [...outermost(root, isSought), ...outermost(root, (other) => other === name)];
    for (const match of found.slice(0, MATCHES_UNFOLDED)) {
      for (const branch of [...callersOf(match), match]) {
        if (!branch.parent) continue;
        this.unfolded.set(branch.parent, true);
        if (branch.parent.children.indexOf(branch) >= CALLEES_SHOWN) this.listedInFull.add(branch.parent);
      }
    }
    const wasChosenHere = this.scroller.contains(document.activeElement);
    this.fill();
    const line = this.lines.get(found[0]);
    if (line && !wasChosenHere) scrollWithin(this.scroller, line.offsetTop, line.offsetTop + line.offsetHeight);
  }

  /** Builds the lines again, and keeps the keyboard on the same button. */
  fill() {
    const { tree, root } = chosenTree(this.trees);
    const focused = [...this.lines].find(([, line]) => line.contains(document.activeElement))?.[0];
    const focusedClass = document.activeElement?.className;
    const body = html("tbody");
    this.lines.clear();
    this.addCallees(body, root, 0);
    const headings = this.columns.map((column) => html("th", {}, tree.headings[column]));
    const head = html("thead", {}, html("tr", {}, ...headings, html("th", { class: "name" }, "function")));
    const { scrollTop } = this.scroller;
    this.scroller.replaceChildren(html("table", {}, head, body));
    this.scroller.scrollTop = scrollTop;
    const buttons = (focused && this.lines.get(focused)?.querySelectorAll("button")) ?? [];
    [...buttons].find((button) => button.className === focusedClass)?.focus({ preventScroll: true });
  }

  /**
   * @param {HTMLElement} body
   * @param {Branch} caller
   * @param {number} indent
   */
  addCallees(body, caller, indent) {
    const { children } = caller;
    const shown = this.listedInFull.has(caller) ? children : children.slice(0, CALLEES_SHOWN);
    for (const branch of shown) {
      const isUnfolded = this.unfolded.get(branch) ?? branch.weight >= UNFOLDED_SHARE;
      const line = this.line(branch, indent, isUnfolded);
      this.lines.set(branch, line);
      body.append(line);
      if (isUnfolded) this.addCallees(body, branch, indent + Number(branch.children.length > 1));
    }
    if (shown.length === children.length) return;
    const more = button(`Show ${counted(children.length - shown.length, "lighter callee")}`, () => {
      this.listedInFull.add(caller);
      this.fill();
    });
    more.className = "link";
    body.append(html("tr", {}, html("td", { colspan: this.columns.length }), this.nameCell(indent + 1, [more])));
  }

  /**
   * @param {number} indent
   * @param {(Node | string)[]} parts
   */
  nameCell(indent, parts) {
    return html("td", { class: "name", style: `padding-left: ${Math.min(indent, MAX_INDENT) + 0.5}em` }, ...parts);
  }

  /**
   * @param {Branch} branch
   * @param {number} indent
   * @param {boolean} isUnfolded
   */
  line(branch, indent, isUnfolded) {
    const { name, depth, weight, marks, figures, parent, children } = branch;
    const cells = this.columns.map((column) => html("td", {}, figures[column]));
    cells[0].style.background = `linear-gradient(to left, var(--graph) ${100 * weight}%, transparent 0)`;
    /** @type {HTMLElement} */
    let fold = html("span");
    if (children.length) {
      fold = button(isUnfolded ? "▾" : "▸", () => {
        this.unfolded.set(branch, !isUnfolded);
        this.fill();
      });
      fold.ariaExpanded = String(isUnfolded);
      fold.ariaLabel = `Callees of ${shortName(name)}`;
    }
    fold.className = "fold";
    const level = indent > MAX_INDENT ? `[${depth - 1}] ` : "";
    const arrow = parent?.parent && parent.children.length === 1 ? "↳ " : "";
    const { remarks } = chosenTree(this.trees).tree;
    const label = this.nameCell(indent, [
      fold,
      html("span", { class: "faint" }, level + arrow),
      html("b", { class: "marks" }, marks),
      nameButton(name),
      html("span", { class: "faint" }, name in remarks ? ` ${remarks[name]}` : ""),
    ]);
    return html("tr", { class: this.isFound(name) ? "found" : "" }, ...cells, label);
  }
}

/** @param {Tree[]} trees */
export function showTrees(trees) {
  new OutlineView(trees);
}
