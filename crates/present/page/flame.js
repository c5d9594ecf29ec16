// The flame graph, with search and zoom. In a comparison its colours show the change.

import { branchLabel, callersOf, chosenTree, describeBranch, describeSum, outermost, sourceMenu } from "./branches.js";
import { Brush, ROW, TINTS_MEANING, tintOf } from "./brush.js";
import { button, html, keepDrawn, legend, notes, onKeys, scrollWithin, searchBox, section } from "./dom.js";
import { chosenName, shortName, wholeName } from "./names.js";
import { nameMatcher } from "./search.js";
import { amend, select, selected, selectedNumber, watch } from "./selection.js";
import { showTipIn, tooltip } from "./tip.js";
import { counted } from "./units.js";

/** @typedef {import("./branches.js").Branch} Frame */
/** @typedef {{frame: Frame, x: number, width: number}} Box */

const FLAME_HELP =
  "A frame is as wide as its share, and its callees lie below it. The arrow keys go from frame to frame. Click or Enter zooms and chooses its function.";
/** A thinner frame is drawn only if it leads to a match, and then this wide. */
const THINNEST_FRAME = 2;
/** @type {[string, string][]} */
const CHANGE_SHADES = [
  ["less2", "much less after"],
  ["less1", "less"],
  ["even", "within 5%"],
  ["more1", "more"],
  ["more2", "much more"],
];

/** @type {WeakMap<Frame, number>} */
const frameRooms = new WeakMap();

/**
 * In a comparison a frame has room for both sides, so that what has vanished still shows.
 * @param {Frame} frame
 * @returns {number}
 */
function roomOf(frame) {
  const known = frameRooms.get(frame);
  if (known !== undefined) return known;
  const inner = frame.children.reduce((sum, child) => sum + roomOf(child), 0);
  const room = Math.max(frame.weight, frame.before ?? 0, inner);
  frameRooms.set(frame, room);
  return room;
}

/** @param {Frame} frame */
function shadeOf({ name, weight, before }) {
  if (before === null) return name < 0 ? "even" : tintOf(shortName(name));
  const change = Math.abs(weight - before) / Math.max(weight, before, 1);
  return change < 0.05 ? "even" : `${weight > before ? "more" : "less"}${change < 0.3 ? 1 : 2}`;
}

/**
 * The boxes of `focus`, its callers and its callees. The thin ones come last, so that nothing covers them.
 * @param {Frame} focus
 * @param {number} fullWidth
 * @param {Frame[]} wanted The frames to draw however thin they are.
 */
function placeFrames(focus, fullWidth, wanted) {
  /** @type {Set<Frame>} */
  const kept = new Set();
  for (const first of wanted) {
    for (let frame = first; frame.parent && !kept.has(frame); frame = frame.parent) kept.add(frame);
  }
  /** @type {Box[]} */
  const wide = callersOf(focus).map((frame) => ({ frame, x: 0, width: fullWidth }));
  /** @type {Box[]} */
  const thin = [];
  let hidden = 0;
  /** @param {Box} box */
  function place({ frame, x, width }) {
    if (width >= THINNEST_FRAME) wide.push({ frame, x, width });
    else thin.push({ frame, x: Math.min(x, fullWidth - THINNEST_FRAME), width: THINNEST_FRAME });
    for (const child of frame.children) {
      const part = (width * roomOf(child)) / (roomOf(frame) || 1);
      if (part >= THINNEST_FRAME || kept.has(child)) place({ frame: child, x, width: part });
      else hidden++;
      x += part;
    }
  }
  place({ frame: focus, x: 0, width: fullWidth });
  return { boxes: [...wide, ...thin], hidden };
}

class FlameView {
  /** @type {Box[]} */
  boxes = [];
  /**
   * The outermost frames that the search matches, and those of the chosen function.
   * @type {Frame[]}
   */
  matches = [];
  /** @type {Frame[]} */
  chosen = [];
  /**
   * Where the keyboard is.
   * @type {Frame | undefined}
   */
  cursor = undefined;
  isSought = nameMatcher("");

  /** @param {Tree[]} trees */
  constructor(trees) {
    const { body, tools } = section("flame", "Flame graph", FLAME_HELP);
    this.trees = trees;
    this.canvas = html("canvas", { tabindex: 0, role: "application", "aria-label": "Flame graph" });
    this.scroller = html("div", { class: "scroller" }, this.canvas);
    this.status = html("p", { class: "status", "aria-live": "polite" });
    this.footer = html("div");
    this.search = searchBox("Search functions", (search) => amend({ search, frame: "" }));
    onKeys(this.search, { Enter: () => this.nextMatch() });
    tools.append(
      sourceMenu("Source of the flame graph", trees),
      this.search,
      button("Next match", () => this.nextMatch()),
      button("Reset", () => select({ frame: "", search: "" })),
    );
    const isComparison = trees[0].whole_before !== null;
    const found = "sought or chosen";
    const keys = isComparison
      ? legend(CHANGE_SHADES, `An outlined frame is ${found}.`)
      : legend([["found", found]], `${TINTS_MEANING} A dashed frame has a mark.`);
    body.append(this.status, this.scroller, keys, this.footer);
    watch(["source", "frame", "search", "name"], () => this.follow());
    keepDrawn(() => this.draw());
    this.listen();
  }

  get grown() {
    return chosenTree(this.trees);
  }

  /** The frame that fills the width. */
  get focus() {
    return this.grown.branches[selectedNumber("frame") ?? -1] ?? this.grown.root;
  }

  follow() {
    const { root } = this.grown;
    const name = chosenName();
    this.search.value = selected("search");
    this.isSought = nameMatcher(selected("search"));
    this.matches = outermost(root, this.isSought);
    this.chosen = name < 0 ? [] : outermost(root, (other) => other === name);
    this.cursor = undefined;
    this.draw();
    const wanted = [...this.matches, ...this.chosen, this.focus];
    const drawn = new Set(this.boxes.map((box) => box.frame));
    const first = wanted.find((frame) => frame.depth >= this.focus.depth && drawn.has(frame));
    this.reveal(first ?? this.focus, document.activeElement === this.search);
  }

  /**
   * @param {Frame} frame
   * @param {boolean} scrollsPage
   */
  reveal({ depth }, scrollsPage) {
    // The bar of the chosen function may cover this much of the window's foot.
    const FOOT = 90;
    scrollWithin(this.scroller, depth * ROW, (depth + 1) * ROW);
    const below = this.canvas.getBoundingClientRect().top + (depth + 1) * ROW + FOOT - innerHeight;
    if (scrollsPage && below > 0) scrollBy(0, below);
  }

  nextMatch() {
    const next = this.matches[(this.matches.indexOf(this.focus) + 1) % this.matches.length];
    if (next) select({ frame: next.index });
  }

  draw() {
    const { focus, cursor, canvas } = this;
    const { tree } = this.grown;
    const wanted = [...this.matches, ...this.chosen, ...(cursor ? [cursor] : [])];
    const { boxes, hidden } = placeFrames(focus, canvas.clientWidth, wanted);
    this.boxes = boxes;
    const brush = new Brush(canvas, ROW * (1 + boxes.reduce((most, box) => Math.max(most, box.frame.depth), 0)));
    const name = chosenName();
    const isFound = (/** @type {Frame} */ frame) =>
      frame.name >= 0 && (frame.name === name || this.isSought(frame.name));
    for (const { frame, x, width } of boxes) {
      let shade = shadeOf(frame);
      if (frame.before === null && (selected("search") || frame.depth < focus.depth)) shade = "even";
      if (frame.before === null && isFound(frame)) shade = "found";
      brush.box(x, frame.depth * ROW, width, shade, branchLabel(frame));
      if (frame.marks) brush.stripe(x, frame.depth * ROW, width);
    }
    for (const { frame, x, width } of boxes) {
      const isOutlined = frame === cursor || (frame.before !== null && isFound(frame));
      if (isOutlined) brush.outline(x, frame.depth * ROW, width, frame === cursor ? "accent" : "text");
    }
    this.status.textContent = this.sentences().join(" ");
    const thin = `${counted(hidden, "frame is", "frames are")} too thin to draw at this zoom.`;
    this.footer.replaceChildren(...notes([...(hidden ? [thin] : []), ...tree.notes]));
  }

  /** What the zoomed frame, the search and the chosen function add up to. */
  sentences() {
    const { focus, matches, chosen } = this;
    const { tree } = this.grown;
    /** @param {Frame[]} frames */
    const sum = (frames) => {
      const isMarked = frames.some((frame) => frame.marks);
      const text = `${tree.lacks_paths || isMarked ? "at least " : ""}${describeSum(frames, tree)}`;
      const remark = frames.every((frame) => frame.name === frames[0].name) && tree.remarks[frames[0].name];
      return `${text}, in ${counted(frames.length, "path")}.${remark ? ` ${remark}` : ""}`;
    };
    const none = tree.lacks_paths ? "none of the paths on the page" : "no path";
    const sentences = [`${branchLabel(focus)}: ${describeBranch(focus, tree)[1]}.`];
    if (selected("search")) sentences.push(`The search matches ${matches.length ? sum(matches) : `${none}.`}`);
    if (chosenName() >= 0) {
      sentences.push(`${shortName(chosenName())} ${chosen.length ? `has ${sum(chosen)}` : `is on ${none}.`}`);
    }
    return sentences;
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const row = this.boxes.filter(({ frame }) => frame.depth === Math.floor(offsetY / ROW));
    const within = (/** @type {number} */ reach) =>
      row.findLast(({ x, width }) => offsetX >= x - reach && offsetX < x + width + reach);
    return (within(0) ?? within(THINNEST_FRAME))?.frame;
  }

  /** @param {(frame: Frame) => Frame | undefined} step */
  move(step) {
    const from = this.cursor ?? this.focus;
    const cursor = step(from) ?? from;
    // A frame beside the zoomed one is out of view.
    const isInView = [...callersOf(cursor), cursor].includes(this.focus) || callersOf(this.focus).includes(cursor);
    if (!isInView) amend({ frame: cursor.index });
    this.cursor = cursor;
    this.draw();
    this.reveal(cursor, true);
    const x = this.boxes.find((box) => box.frame === cursor)?.x ?? 0;
    showTipIn(describeBranch(cursor, this.grown.tree), this.canvas, x, cursor.depth * ROW + 6);
  }

  listen() {
    const choose = (/** @type {Frame | undefined} */ frame) =>
      frame && select(frame.parent ? { frame: frame.index, name: wholeName(frame.name) } : { frame: "" });
    const beside = (/** @type {number} */ step) =>
      this.move((frame) => frame.parent?.children[frame.parent.children.indexOf(frame) + step]);
    this.canvas.onclick = (event) => choose(this.frameAt(event));
    onKeys(this.canvas, {
      ArrowUp: () => this.move((frame) => frame.parent),
      ArrowDown: () => this.move((frame) => frame.children[0]),
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      Enter: () => choose(this.cursor),
      Escape: () => select({ frame: "" }),
    });
    tooltip(this.canvas, (event) => {
      const frame = this.frameAt(event);
      return frame && describeBranch(frame, this.grown.tree);
    });
  }
}

/** @param {Tree[]} trees */
export function showFlames(trees) {
  new FlameView(trees);
}
