// The timeline, to zoom and pan.

import { Brush, ROW, tintOf } from "./brush.js";
import { linksOf } from "./chain.js";
import { button, html, keepDrawn, legend, section, tooltip } from "./dom.js";
import { accumulate, groupsOf, seek, tracksOf } from "./tracks.js";
import { duration, figure, roundTicks } from "./units.js";

const [GUTTER, RULER, TALLEST] = [118, 24, 560];
const STATES = ["running", "preempted", "blocked", "recorder"];

export class TimelineView {
  /**
   * @param {Timeline} timeline
   * @param {string[]} names
   */
  constructor(timeline, names) {
    timeline.canvases.forEach(accumulate);
    this.timeline = timeline;
    this.names = names;
    this.whole = timeline.canvases[0];
    this.from = this.whole.from;
    this.to = this.whole.to;
    this.groups = groupsOf(timeline);
    this.layout = tracksOf(timeline, this.groups, this.from, this.to);
    /** @type {Slow | undefined} */
    this.marked = undefined;
    const rest = timeline.left_out ? ` The ${timeline.left_out} least busy threads are left out.` : "";
    const { body, tools } = section(
      "timeline",
      "Timeline",
      `Drag or use ← → to pan. Ctrl and the wheel, or + and −, zoom. Click a thread, or press Enter, to fold and unfold.${rest}`,
    );
    this.canvas = html("canvas", { role: "img", "aria-label": "Timeline" });
    this.spacer = html("div", {}, this.canvas);
    this.scroller = html("div", { class: "scroller", tabindex: 0 }, this.spacer);
    this.status = html("p", { class: "note status", "aria-live": "polite" });
    body.append(
      this.scroller,
      legend([
        ["running", "running"],
        ["preempted", "preempted"],
        ["blocked", "blocked"],
        ["recorder", "stopped by the recorder"],
        ["lost", "lost or not saved"],
      ]),
      this.status,
    );
    tools.append(
      button("Zoom in", () => this.zoom(0.5)),
      button("Zoom out", () => this.zoom(2)),
      button("Whole run", () => this.zoom(Infinity)),
    );
    this.listen();
    keepDrawn(() => this.draw());
  }

  get nsPerPixel() {
    return (this.to - this.from) / (this.canvas.clientWidth - GUTTER);
  }

  /**
   * @param {number} from
   * @param {number} length
   */
  look(from, length) {
    const kept = Math.min(Math.max(length, 20), this.whole.to - this.whole.from);
    this.from = Math.min(Math.max(from, this.whole.from), this.whole.to - kept);
    this.to = this.from + kept;
    // Rows stay where they are during a drag.
    if (this.canvas.matches(":active")) this.draw();
    else this.fold((group) => group.open);
  }

  /** @param {number} times */
  zoom(times, around = (this.from + this.to) / 2) {
    this.look(around - (around - this.from) * times, (this.to - this.from) * times);
  }

  /** @param {number} pixels */
  pan(pixels) {
    this.look(this.from + pixels * this.nsPerPixel, this.to - this.from);
  }

  /** @param {(group: import("./tracks.js").Group) => boolean} isOpen */
  fold(isOpen) {
    this.groups.forEach((group) => (group.open = isOpen(group)));
    this.layout = tracksOf(this.timeline, this.groups, this.from, this.to);
    this.draw();
  }

  /** @param {{pid: number, tid: number}} thread */
  groupOf({ pid, tid }) {
    return this.groups.find((group) => group.pid === pid && group.tid === tid);
  }

  /**
   * @param {Slow} slow
   * @param {boolean} scrolls Whether the page goes to the timeline too.
   */
  jump(slow, scrolls) {
    const own = this.groupOf(slow);
    const holders = linksOf(slow).map(({ holder }) => this.groupOf(holder));
    this.marked = slow;
    this.look(slow.time - slow.duration / 4, 1.5 * slow.duration);
    // The other threads of a chain show only their states, so that the arrows between them stay in view.
    this.fold((group) => (holders.length ? group === holders.at(-1) : group.open || group === own));
    const y = this.layout.tracks.find(({ group }) => group === own || holders.includes(group))?.y ?? 0;
    this.scroller.scrollTop = y < TALLEST / 2 ? 0 : y;

    if (scrolls) this.scroller.focus();
  }

  /** @param {MouseEvent} event */
  spot(event) {
    const y = event.offsetY - RULER + this.scroller.scrollTop;
    const track =
      event.offsetY > RULER
        ? this.layout.tracks.find((track) => y >= track.y && y < track.y + track.height)
        : undefined;
    return { track, time: this.from + (event.offsetX - GUTTER) * this.nsPerPixel };
  }

  listen() {
    /** @type {Record<string, () => void>} */
    const keys = {
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.zoom(Infinity),
      ArrowLeft: () => this.pan(-120),
      ArrowRight: () => this.pan(120),
      Enter: () => {
        const opens = this.groups.some((group) => !group.open);
        this.fold(() => opens);
      },
    };
    this.scroller.onscroll = () => this.draw();
    this.scroller.onkeydown = (event) => {
      if (!(event.key in keys) || event.ctrlKey || event.altKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key]();
    };
    this.canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return this.pan(event.deltaX);
      event.preventDefault();
      this.zoom(1.004 ** event.deltaY, this.spot(event).time);
    };
    this.canvas.ondblclick = (event) => this.zoom(0.25, this.spot(event).time);
    this.canvas.onpointermove = (event) => event.buttons && this.pan(-event.movementX);
    this.canvas.onclick = (event) => {
      const { track } = this.spot(event);
      const clicked = track?.lane === undefined && !track?.graph ? track?.group : undefined;
      this.fold((group) => group.open !== (group === clicked));
    };
    tooltip(this.canvas, (event) => (event.offsetX > GUTTER ? this.describe(event) : undefined));
  }

  /**
   * @param {number} lane
   * @param {number} name
   */
  appearance(lane, name) {
    const { content } = this.timeline.lanes[lane];
    if (content === "states") return { label: STATES[name], colour: STATES[name], text: "" };
    const label = content === "gaps" ? "lost or not saved" : this.names[name];
    return { label, colour: content === "gaps" ? "lost" : tintOf(label), text: label };
  }

  /** @param {PointerEvent} event */
  describe(event) {
    const { track, time } = this.spot(event);
    if (track?.graph) {
      const { name, unit, from, interval, values } = track.graph;
      return [
        name,
        `${figure(values[Math.floor((time - from) / interval)] ?? null, unit)}, over ${duration(interval)}`,
      ];
    }
    if (track?.lane === undefined) return undefined;
    const canvas = this.timeline.canvases.findLast(({ from, to }) => from <= time && time <= to);
    const row = canvas?.rows[track.lane]?.[track.depth ?? 0] ?? [];
    const at = seek(row, time - this.nsPerPixel);
    if (!(row[at] <= time + this.nsPerPixel)) return undefined;
    const { label } = this.appearance(track.lane, row[at + 2]);
    return [
      row[at + 3] > 1 ? `${figure(row[at + 3], "count")} merged, among them ${label}` : label,
      `${duration(row[at + 1])}, from ${duration(row[at], 1000)}`,
    ];
  }

  /** @param {number} time */
  x(time) {
    return GUTTER + (Math.min(Math.max(time, this.from), this.to) - this.from) * this.scale;
  }

  /** Pixels a nanosecond, as last drawn. */
  scale = 1;

  /**
   * @param {Brush} brush
   * @param {Canvas} canvas
   * @param {number} lane
   * @param {number} depth
   * @param {number} y
   */
  drawRow(brush, canvas, lane, depth, y) {
    const row = canvas.rows[lane]?.[depth] ?? [];
    brush.use("card").fillRect(this.x(canvas.from), y, this.x(canvas.to) - this.x(canvas.from), ROW);
    for (let at = seek(row, this.from), reached = 0; at < row.length && row[at] <= this.to; at += 4) {
      const [left, right] = [this.x(row[at]), this.x(row[at] + row[at + 1])];
      if (right < reached) continue;
      const { colour, text } = this.appearance(lane, row[at + 2]);
      brush.box(left, y, right - left, colour, text && row[at + 3] > 1 ? `${row[at + 3]} merged` : text);
      reached = Math.max(right, left + 1);
    }
  }

  /**
   * @param {Brush} brush
   * @param {Graph} graph
   * @param {number} y
   */
  drawGraph(brush, { unit, from, interval, values }, y) {
    const peak = Math.max(...values.map((value) => value ?? 0));
    values.forEach((value, index) => {
      const [left, right] = [index, index + 1].map((edge) => this.x(from + edge * interval));
      brush
        .use("graph")
        .fillRect(left, y + 2 * ROW - 3, right - left, ((4 - 2 * ROW) * Math.max(value ?? 0, 0)) / (peak || 1));
    });
    brush.write(`up to ${figure(peak, unit)}`, 18, y + 13, GUTTER - 20, "faint");
  }

  /**
   * Outlines the time in which each thread held the marked instance up, with an arrow to the one that waited.
   * @param {Brush} brush
   */
  drawLinks(brush) {
    const stateRow = (/** @type {{pid: number, tid: number}} */ thread) => {
      const group = this.groupOf(thread);
      const track = this.layout.tracks.find((track) => track.group === group && track.lane !== undefined);
      return track && track.y + RULER - this.scroller.scrollTop;
    };
    for (const { holder, waiter } of linksOf(this.marked)) {
      const [from, to] = [stateRow(holder), stateRow(waiter)];
      if (from === undefined || to === undefined || holder.to < this.from || holder.to > this.to) continue;
      const [left, right] = [this.x(holder.from), this.x(holder.to)];
      brush.outline(left, from, right - left);
      brush.arrow(right, from + ROW / 2, to + ROW / 2);
    }
  }

  draw() {
    const height = Math.min(this.layout.height + RULER, TALLEST);
    this.spacer.style.height = `${this.layout.height + RULER}px`;
    const brush = new Brush(this.canvas, height);
    this.scale = 1 / this.nsPerPixel;
    const canvases = this.timeline.canvases.filter(({ from, to }, index) => !index || this.x(to) - this.x(from) > 8);
    for (const { y: top, label, lane, depth, graph } of this.layout.tracks) {
      const y = top + RULER - this.scroller.scrollTop;
      if (y < -2 * ROW || y > height) continue;
      if (lane !== undefined) canvases.forEach((canvas) => this.drawRow(brush, canvas, lane, depth ?? 0, y));
      if (graph) this.drawGraph(brush, graph, y);
      if (lane !== undefined || graph) {
        brush.write(label, 18, y, GUTTER - 20, "faint");
      } else {
        brush.use("page").fillRect(0, y, brush.width, ROW + 1);
        brush.write(label, 4, y, brush.width, "text", "600");
      }
    }
    this.drawLinks(brush);
    brush.use("card").fillRect(0, 0, brush.width, RULER);
    const { values, step } = roundTicks(this.from, this.to, brush.width / 130);
    for (const time of values) {
      brush.use("line").fillRect(this.x(time), 4, 1, RULER - 4);
      brush.write(duration(time, step), this.x(time) + 4, 3, 120, "faint");
    }
    for (const time of this.marked ? [this.marked.time, this.marked.time + this.marked.duration] : []) {
      if (time > this.from && time < this.to) brush.use("accent").fillRect(this.x(time) - 1, RULER - 5, 2, height);
    }
    const grain =
      canvases.findLast(({ from, to }) => from <= this.from + 1 && this.to <= to + 1)?.grain ?? this.whole.grain;
    const merged =
      grain > 2 * this.nsPerPixel
        ? ` What is shorter than ${duration(grain)} is merged here. For more, run view with --from and --to.`
        : "";
    this.status.textContent = `Showing ${duration(this.to - this.from)}, from ${duration(this.from, step / 10)}.${merged}`;
  }
}
