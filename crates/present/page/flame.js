// The flame graph, with search and zoom. In a comparison its colours show the change.

import { grow, weighed } from "./branches.js";
import { Brush, ROW, tintOf } from "./brush.js";
import { button, html, keepDrawn, legend, menu, searchBox, section, tooltip } from "./dom.js";
import { figure } from "./units.js";

/** @typedef {import("./branches.js").Branch} Frame */

/**
 * In a comparison it leaves room for both sides, so that what has vanished still shows.
 * @param {Frame} frame
 * @param {Map<Frame, number>} widths
 * @returns {number}
 */
function measure(frame, widths) {
  const inner = frame.children.reduce((sum, child) => sum + measure(child, widths), 0);
  return widths.set(frame, Math.max(frame.total, frame.before ?? 0, inner)).get(frame) ?? 0;
}

/** @param {Frame} frame */
function shadeOf({ name, total, before }) {
  if (before === null) return tintOf(name);
  const change = Math.abs(total - before) / Math.max(total, before, 1);
  return change < 0.05 ? "even" : `${total > before ? "more" : "less"}${change < 0.3 ? 1 : 2}`;
}

/**
 * @param {Frame} frame
 * @param {string} sought
 * @returns {number}
 */
function matching(frame, sought) {
  return frame.name.toLowerCase().includes(sought)
    ? frame.total
    : frame.children.reduce((sum, child) => sum + matching(child, sought), 0);
}

/**
 * @param {Tree[]} trees
 * @param {string[]} names
 */
export function showFlames(trees, names) {
  const { body, tools } = section(
    "flame",
    "Flame graph",
    "A frame is as wide as its share, and its callees lie below it. Click one to zoom, or use the arrow keys.",
  );
  const canvas = html("canvas", { tabindex: 0, role: "img", "aria-label": "Flame graph" });
  const status = html("p", { class: "note status", "aria-live": "polite" });
  const [roots, widths] = [trees.map((tree) => grow(tree, names)), new Map()];
  roots.forEach((root) => measure(root, widths));
  let [shown, focus, sought] = [0, roots[0], ""];
  /** @type {{frame: Frame, x: number, width: number, depth: number}[]} */
  let boxes = [];

  /**
   * @param {Frame} frame
   * @param {number} x
   * @param {number} width
   * @param {number} depth
   */
  function place(frame, x, width, depth) {
    boxes.push({ frame, x, width, depth });
    for (const child of frame.children) {
      const part = (width * widths.get(child)) / widths.get(frame);
      if (part >= 1) place(child, x, part, depth + 1);
      x += part;
    }
  }

  function draw() {
    const above = [];
    for (let frame = focus.parent; frame; frame = frame.parent) above.unshift(frame);
    boxes = above.map((frame, depth) => ({ frame, depth, x: 0, width: canvas.clientWidth }));
    place(focus, 0, canvas.clientWidth, above.length);
    const brush = new Brush(canvas, ROW * (1 + boxes.reduce((most, box) => Math.max(most, box.depth), 0)));
    for (const { frame, x, width, depth } of boxes) {
      const found = frame.name.toLowerCase().includes(sought) ? "found" : "even";
      brush.box(x, depth * ROW, width, sought ? found : depth < above.length ? "even" : shadeOf(frame), frame.name);
    }
    const root = roots[shown];
    const share = figure(root.children.reduce((sum, child) => sum + matching(child, sought), 0) / root.total, "share");
    status.textContent = `${focus.name}: ${weighed(focus, root, trees[shown])}.${sought ? ` The search matches ${share}.` : ""}`;
  }

  const zoomTo = (/** @type {Frame | undefined} */ frame) => {
    focus = frame ?? focus;
    draw();
  };
  const under = (/** @type {MouseEvent} */ { offsetX, offsetY }) =>
    boxes.find(({ x, width, depth }) => depth === Math.floor(offsetY / ROW) && offsetX >= x && offsetX < x + width)
      ?.frame;
  canvas.onclick = (event) => zoomTo(under(event));
  canvas.onkeydown = (event) => {
    const beside = (/** @type {number} */ step) => focus.parent?.children[focus.parent.children.indexOf(focus) + step];
    const moves = new Map([
      ["ArrowUp", focus.parent],
      ["ArrowDown", focus.children[0]],
      ["ArrowLeft", beside(-1)],
      ["ArrowRight", beside(1)],
      ["Escape", roots[shown]],
    ]);
    if (!moves.has(event.key)) return;
    event.preventDefault();
    zoomTo(moves.get(event.key));
  };
  tooltip(canvas, (event) => {
    const frame = under(event);
    return frame && [frame.name, weighed(frame, roots[shown], trees[shown])];
  });
  tools.append(
    menu(
      "Source of the flame graph",
      trees.map((tree) => tree.title),
      (index) => zoomTo(roots[(shown = index)]),
    ),
    searchBox("Search functions", (text) => {
      sought = text;
      draw();
    }),
    button("Reset", () => zoomTo(roots[shown])),
  );
  body.append(html("div", { class: "scroller" }, canvas), status);
  if (roots[0].before !== null) {
    status.before(
      legend([
        ["less2", "much less after"],
        ["less1", "less"],
        ["even", "within 5%"],
        ["more1", "more"],
        ["more2", "much more"],
      ]),
    );
  }
  keepDrawn(draw);
}
