// Draws what a timeline has in view.

import { Brush, ROW } from "./brush.js";
import { linksOf } from "./chain.js";
import { chosenName } from "./names.js";
import { appearance, hasNames } from "./readout.js";
import { segmentAt, segmentsIn } from "./segments.js";
import { amount, duration, roundTicks } from "./units.js";

/** The width of the labels on the left, and the height of the ruler. */
export const GUTTER = 118;
export const RULER = 24;
/** A merged segment of this many pixels hides detail that the reader would see. */
const COARSE_PIXELS = 8;

export class Painter {
  /** Whether a wide merged segment was drawn. */
  isCoarse = false;

  /**
   * @param {import("./timeline.js").TimelineView} view
   * @param {number} height
   */
  constructor(view, height) {
    this.view = view;
    this.height = height;
    this.brush = new Brush(view.canvas, height);
    this.nsPerPixel = view.nsPerPixel;
    this.scrollTop = view.scroller.scrollTop;
    this.chosen = chosenName();
  }

  /** @param {number} time */
  x(time) {
    const { from, to } = this.view;
    return GUTTER + (Math.min(Math.max(time, from), to) - from) / this.nsPerPixel;
  }

  /** @param {import("./tracks.js").Track} track */
  y(track) {
    return track.y + RULER - this.scrollTop;
  }

  paint() {
    for (const track of this.view.layout.tracks) {
      if (this.y(track) > -2 * ROW && this.y(track) < this.height) this.track(track);
    }
    this.links();
    this.cursor();
    this.ruler();
  }

  /** @param {import("./tracks.js").Track} track */
  track(track) {
    const { brush } = this;
    const { kind, label, lane, row, graph, group } = track;
    const y = this.y(track);
    if (kind === "heading") {
      brush.use("page").fillRect(0, y, brush.width, ROW + 1);
      brush.write(label, 4, y, brush.width, this.view.involved.includes(group) ? "accent" : "text", "600");
    } else if (graph) {
      this.graph(graph, y);
    } else if (lane && row) {
      this.row(lane, row, y);
      brush.write(label, 18, y, GUTTER - 20, "faint");
    } else {
      brush.write(label, GUTTER, y, brush.width, "faint");
    }
  }

  /**
   * Each pixel shows the first segment that reaches it, so a wide one does not cover its thin neighbour.
   * @param {Lane} lane
   * @param {number[]} row
   * @param {number} y
   */
  row(lane, row, y) {
    const isNamed = hasNames(lane);
    let reached = 0;
    for (const segment of segmentsIn(row, this.view.from, this.view.to)) {
      const isChosen = isNamed && segment.name === this.chosen;
      const right = this.x(segment.from + segment.length);
      if (right < reached && !isChosen) continue;
      const left = Math.max(this.x(segment.from), Math.min(reached, right));
      const { colour, label } = appearance(lane, segment);
      const isMerged = segment.count > 1;
      const text = isMerged ? `${segment.count} merged` : label;
      this.brush.box(left, y, right - left, isChosen ? "found" : colour, isNamed ? text : "");
      if (isMerged && right - left >= COARSE_PIXELS) {
        this.brush.stripe(left, y, right - left);
        this.isCoarse = true;
      }
      if (lane.content === "chosen") this.brush.outline(left, y, right - left, "accent");
      reached = Math.max(right, left + 1);
    }
  }

  /**
   * @param {Graph} graph
   * @param {number} y
   */
  graph({ name, unit, from, interval, values }, y) {
    const numbers = values.map((value) => value ?? 0);
    const least = Math.min(0, ...numbers);
    const most = Math.max(0, ...numbers);
    const level = (/** @type {number} */ value) => y + 1 + ((2 * ROW - 4) * (most - value)) / (most - least || 1);
    numbers.forEach((value, index) => {
      const left = this.x(from + index * interval);
      const right = this.x(from + (index + 1) * interval);
      this.brush.use("graph").fillRect(left, level(0), right - left, level(value) - level(0));
    });
    this.brush.write(name, GUTTER + 3, y, this.brush.width);
    this.brush.write(amount(most, unit), 18, y - 2, GUTTER - 20, "faint");
    this.brush.write(amount(least, unit), 18, y + ROW - 3, GUTTER - 20, "faint");
  }

  /** Outlines the time in which each thread held the chosen instance up, with an arrow to the one that waited. */
  links() {
    const { layout, dot, from, to } = this.view;
    const firstRow = (/** @type {ThreadKey} */ thread) =>
      layout.tracks.find((track) => track.group.thread === thread && track.row);
    for (const { holder, waiter } of linksOf(dot)) {
      const source = firstRow(holder.thread);
      const target = firstRow(waiter);
      if (!source || !target || holder.to < from || holder.from > to) continue;
      const right = this.x(holder.to);
      this.brush.outline(this.x(holder.from), this.y(source), right - this.x(holder.from));
      if (holder.to <= to) this.brush.arrow(right, this.y(source) + ROW / 2, this.y(target) + ROW / 2);
    }
  }

  /** Outlines the keyboard's mark, or its whole track if it is on none. */
  cursor() {
    if (!this.view.cursor) return;
    const { track, index } = this.view.cursor;
    const segment = track.row && segmentAt(track.row, index);
    const left = segment ? this.x(segment.from) : 1;
    const right = segment ? this.x(segment.from + segment.length) : this.brush.width - 1;
    this.brush.outline(left, this.y(track), right - left, "text", track.height - 1);
  }

  ruler() {
    const { brush } = this;
    const { from, to, dot } = this.view;
    brush.use("card").fillRect(0, 0, brush.width, RULER);
    const { values, step } = roundTicks(from, to, brush.width / 130);
    for (const time of values) {
      brush.use("line").fillRect(this.x(time), 4, 1, RULER - 4);
      brush.write(duration(time, step), this.x(time) + 4, 3, 120, "faint");
    }
    for (const time of dot ? [dot.time, dot.time + dot.duration] : []) {
      if (time > from && time < to) brush.use("accent").fillRect(this.x(time) - 1, RULER - 5, 1.5, this.height);
    }
  }
}
