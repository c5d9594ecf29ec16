// The timeline: which time and which tracks it has in view.

import { TINTS_MEANING } from "./brush.js";
import { linksOf } from "./chain.js";
import { button, html, keepDrawn, legend, notes, section } from "./dom.js";
import { GUTTER, Painter, RULER } from "./painter.js";
import { LOST, STATES } from "./readout.js";
import { accumulate } from "./segments.js";
import { amend, selectedNumber, watch } from "./selection.js";
import { groupsOf, sameTrack, stageGroup, tracksOf } from "./tracks.js";
import { duration, moment } from "./units.js";

/** @typedef {import("./tracks.js").Track} Track */
/** @typedef {import("./tracks.js").Group} Group */

const TALLEST = 560;
const SHORTEST_VIEW_NS = 20;
const TIMELINE_HELP =
  "Drag, or Shift and ← →, to pan. Ctrl and the wheel, or + and −, zoom. ↑ ↓ go from row to row, and ← → from mark to mark. Click or Enter chooses a function, or folds a thread.";

export class TimelineView {
  /**
   * The chosen instance.
   * @type {Dot | undefined}
   */
  dot = undefined;
  /**
   * The groups of the chosen instance, which come first.
   * @type {Group[]}
   */
  involved = [];
  /**
   * Where the keyboard is: a track, and a segment or a value in it.
   * @type {{track: Track, index: number} | undefined}
   */
  cursor = undefined;
  /**
   * The track under the pointer.
   * @type {Track | undefined}
   */
  pointed = undefined;
  /** Tracks stay where they are during a drag. */
  isDragged = false;

  /**
   * @param {Timeline} timeline
   * @param {Dot[]} dots
   */
  constructor(timeline, dots) {
    for (const lane of timeline.lanes) lane.rows.forEach(accumulate);
    this.whole = timeline;
    this.from = timeline.from;
    this.to = timeline.to;
    this.groups = groupsOf(timeline);
    this.layout = tracksOf([], this.from, this.to);
    const { body, tools } = section("timeline", "Timeline", TIMELINE_HELP);
    this.canvas = html("canvas");
    this.spacer = html("div", {}, this.canvas);
    const role = { role: "application", "aria-label": "Timeline" };
    this.scroller = html("div", { class: "scroller", tabindex: 0, ...role }, this.spacer);
    this.status = html("p", { class: "note status", "aria-live": "polite" });
    const keys = legend([...STATES, LOST, ["found", "the chosen function"]], TINTS_MEANING);
    body.append(this.scroller, keys, this.status, ...notes(timeline.notes));
    tools.append(
      button("Zoom in", () => this.zoom(0.5)),
      button("Zoom out", () => this.zoom(2)),
      button("Whole run", () => this.look(timeline.from, Infinity)),
    );
    watch(["dot", "from", "to"], () => this.follow(dots[selectedNumber("dot") ?? -1]));
    watch(["name"], () => this.draw());
    keepDrawn(() => this.draw());
  }

  get nsPerPixel() {
    return (this.to - this.from) / Math.max(this.canvas.clientWidth - GUTTER, 1);
  }

  /**
   * The range of about this start and length that the recording has.
   * @param {number} from
   * @param {number} length
   */
  clamped(from, length) {
    const kept = Math.round(Math.min(Math.max(length, SHORTEST_VIEW_NS), this.whole.to - this.whole.from));
    const start = Math.round(Math.min(Math.max(from, this.whole.from), this.whole.to - kept));
    return { from: start, to: start + kept };
  }

  /**
   * Shows the selected range. Without one it shows the chosen instance, or else the whole run.
   * @param {Dot | undefined} dot
   */
  follow(dot) {
    const from = selectedNumber("from");
    const to = selectedNumber("to");
    let range = this.clamped(this.whole.from, Infinity);
    if (from !== undefined && to !== undefined) range = this.clamped(from, to - from);
    else if (dot) range = this.clamped(dot.time - dot.duration / 4, 1.5 * dot.duration);
    this.from = range.from;
    this.to = range.to;
    if (dot !== this.dot || (dot && from === undefined)) this.bringToTop(dot);
    if (this.isDragged) this.draw();
    else this.arrange();
  }

  /**
   * Puts the instance's stages and threads first.
   * @param {Dot | undefined} dot
   */
  bringToTop(dot) {
    const groupsWith = (/** @type {(ThreadKey | null | undefined)[]} */ threads) =>
      threads.flatMap((thread) => this.groups.filter((group) => thread && group.thread === thread));
    const own = groupsWith([dot?.thread, ...(dot?.stages ?? []).map((stage) => stage.thread)]);
    const holders = groupsWith(linksOf(dot).map(({ holder }) => holder.thread));
    // If the main cause has a chain, only its last thread is open, so that the arrows stay in view.
    const last = dot && linksOf({ ...dot, causes: dot.causes.slice(0, 1) }).at(-1)?.holder.thread;
    for (const group of [...holders, ...own]) group.open = last ? group.thread === last : own.includes(group);
    this.involved = [...(dot?.stages.length ? [stageGroup(dot)] : []), ...new Set([...own, ...holders])];
    this.dot = dot;
    this.cursor = undefined;
    this.pointed = undefined;
    this.layout = tracksOf([], this.from, this.to);
    this.scroller.scrollTop = 0;
  }

  /** Lays the tracks out again. The one that the reader is at keeps its place in the window. */
  arrange() {
    const { scrollTop, clientHeight } = this.scroller;
    const isInView = (/** @type {Track | undefined} */ track) =>
      track && track.y + track.height > scrollTop && track.y < scrollTop + clientHeight;
    const anchor = [this.pointed, this.cursor?.track, ...this.layout.tracks].find(isInView);
    const others = this.groups.filter((group) => !this.involved.includes(group));
    this.layout = tracksOf([...this.involved, ...others], this.from, this.to);
    const { tracks, height } = this.layout;
    this.spacer.style.height = `${height + RULER}px`;
    if (anchor) this.scroller.scrollTop = scrollTop + (sameTrack(tracks, anchor)?.y ?? anchor.y) - anchor.y;
    this.pointed &&= sameTrack(tracks, this.pointed);
    if (this.cursor) {
      const track = sameTrack(tracks, this.cursor.track);
      this.cursor = track && { track, index: track.row === this.cursor.track.row ? this.cursor.index : -1 };
    }
    this.draw();
  }

  /**
   * @param {number} from
   * @param {number} length
   */
  look(from, length) {
    amend(this.clamped(from, length));
  }

  /** @param {number} times */
  zoom(times, around = (this.from + this.to) / 2) {
    this.look(around - (around - this.from) * times, (this.to - this.from) * times);
  }

  /** @param {number} pixels */
  pan(pixels) {
    this.look(this.from + pixels * this.nsPerPixel, this.to - this.from);
  }

  draw() {
    const painter = new Painter(this, Math.min(this.layout.height + RULER, TALLEST));
    painter.paint();
    const decimals = this.to - this.from < 1e5 ? 9 : 6;
    const from = moment(this.from, decimals);
    let text = `Showing ${duration(this.to - this.from)}, from ${from}.`;
    if (painter.isCoarse) {
      text += ` A dashed mark merges short ones. To see them, run view --from ${from} --to ${moment(this.to, decimals)}.`;
    }
    if (this.status.textContent !== text) this.status.textContent = text;
  }
}
