// The weighted tree, which unfolds.

import { grow } from "./branches.js";
import { html, menu, section } from "./dom.js";
import { figure } from "./units.js";

/** A path with this share starts unfolded. */
const UNFOLDED_SHARE = 0.2;

/**
 * @param {Tree[]} trees
 * @param {string[]} names
 */
export function showTrees(trees, names) {
  const { body, tools } = section("tree", "Tree", "Each path's total, and the part of that in the function itself.");
  const holder = html("div", { class: "scroller tree" });

  /** @param {Tree} tree */
  function show(tree) {
    const root = grow(tree, names);
    const cells = (/** @type {string[]} */ texts) => texts.map((text) => html("span", {}, text));
    /**
     * @param {import("./branches.js").Branch} branch
     * @param {number} depth
     * @returns {HTMLElement}
     */
    function item({ name, total, own, count, children }, depth) {
      const share = total / root.total;
      const figures = cells([
        figure(share, "share"),
        figure(total, tree.unit),
        figure(own, tree.unit),
        figure(count, "count"),
      ]);
      figures[0].style.background = `linear-gradient(to left, var(--graph) ${100 * share}%, transparent 0)`;
      const label = html("span", { class: "name", style: `padding-left: ${Math.min(depth, 40) + 1}em` }, name);
      if (!children.length) return html("div", { class: "row" }, ...figures, label);
      const details = html("details", {}, html("summary", { class: "row" }, ...figures, label));
      details.open = share >= UNFOLDED_SHARE;
      details.ontoggle = () =>
        details.children.length === 1 && details.append(...children.map((child) => item(child, depth + 1)));
      return details;
    }
    holder.replaceChildren(
      html(
        "div",
        { class: "row head" },
        ...cells(["share", "total", "self", tree.counted]),
        html("span", { class: "name" }, "function"),
      ),
    );
    holder.append(...root.children.map((child) => item(child, 0)));
  }

  tools.append(
    menu(
      "Source of the tree",
      trees.map((tree) => tree.title),
      (index) => show(trees[index]),
    ),
  );
  body.append(holder);
  show(trees[0]);
}
