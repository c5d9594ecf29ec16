// What the pointer and the keyboard do on the timeline. Both read and choose the same things.

import { onKeys, scrollWithin } from "./dom.js";
import { chooseName } from "./names.js";
import { GUTTER, RULER } from "./painter.js";
import { describeSegment, describeValue, hasNames } from "./readout.js";
import { segmentAt, segmentNear, seek } from "./segments.js";
import { showTip, showTipIn, tooltip } from "./tip.js";

/** @typedef {import("./timeline.js").TimelineView} View */
/** @typedef {{track: import("./tracks.js").Track, index: number}} Spot A track, and a segment or a value in it. */

const PAN_PIXELS = 120;
/** A pointer that has moved this far with its button down is dragging, and not clicking. */
const DRAG_PIXELS = 4;

/** @param {Spot} spot */
function describeSpot({ track: { lane, row, graph, label }, index }) {
  if (graph) return describeValue(graph, index);
  if (!lane || !row) return [label.slice("▸ ".length)];
  const segment = segmentAt(row, index);
  return segment && describeSegment(lane, segment);
}

/**
 * Undefined if the spot is on no mark.
 * @param {Spot} spot
 */
function timeOfSpot({ track: { row, graph }, index }) {
  if (graph) return index in graph.values ? graph.from + (index + 0.5) * graph.interval : undefined;
  const segment = row && segmentAt(row, index);
  return segment && segment.from + segment.length / 2;
}

/**
 * Chooses the spot's function, or folds or unfolds its group.
 * @param {View} view
 * @param {Spot} spot
 */
function activate(view, { track: { kind, group, lane, row }, index }) {
  const segment = row && segmentAt(row, index);
  if (lane && segment && hasNames(lane)) chooseName(segment.name);
  if (kind === "heading") Object.assign(group, { open: !group.open, deep: false });
  if (kind === "deeper") group.deep = true;
  view.arrange();
}

/** @param {View} view */
export function listenToPointer(view) {
  const { canvas, scroller } = view;
  const timeAt = (/** @type {MouseEvent} */ event) => view.from + (event.offsetX - GUTTER) * view.nsPerPixel;

  /** @returns {Spot | undefined} */
  function spotAt(/** @type {MouseEvent} */ event) {
    const y = event.offsetY - RULER + scroller.scrollTop;
    const track = view.layout.tracks.find((track) => y >= track.y && y < track.y + track.height);
    if (!track || event.offsetY <= RULER) return undefined;
    const { row, graph } = track;
    let index = -1;
    if (row && event.offsetX >= GUTTER) index = segmentNear(row, timeAt(event), view.nsPerPixel)?.index ?? -1;
    if (graph && event.offsetX >= GUTTER) index = Math.floor((timeAt(event) - graph.from) / graph.interval);
    return { track, index };
  }

  let lastX = 0;
  scroller.onscroll = () => view.draw();
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return event.deltaX && view.pan(event.deltaX);
    event.preventDefault();
    view.zoom(1.004 ** event.deltaY, timeAt(event));
  };
  canvas.ondblclick = (event) => spotAt(event)?.track.row && view.zoom(0.25, timeAt(event));
  canvas.onpointerdown = (event) => {
    lastX = event.clientX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    view.pointed = spotAt(event)?.track;
    view.isDragged = event.buttons > 0 && (view.isDragged || Math.abs(event.clientX - lastX) >= DRAG_PIXELS);
    if (!view.isDragged) return;
    view.pan(lastX - event.clientX);
    lastX = event.clientX;
  };
  canvas.onpointerleave = () => (view.pointed = undefined);
  canvas.onclick = (event) => {
    const spot = view.isDragged ? undefined : spotAt(event);
    view.isDragged = false;
    view.cursor = undefined;
    if (spot) activate(view, spot);
    else view.arrange();
  };
  tooltip(canvas, (event) => {
    const spot = spotAt(event);
    return spot && (spot.track.row || spot.track.graph) ? describeSpot(spot) : undefined;
  });
}

/** @param {View} view */
export function listenToKeys(view) {
  const { canvas, scroller } = view;
  /** The time that the keyboard keeps to as it goes from row to row. */
  let keptTime = NaN;
  const cursorTime = () => (keptTime >= view.from && keptTime <= view.to ? keptTime : (view.from + view.to) / 2);

  function readCursor() {
    if (!view.cursor) return;
    const { y, height, label, group } = view.cursor.track;
    scrollWithin(scroller, y + RULER, y + RULER + height);
    view.draw();
    const lines = describeSpot(view.cursor) ?? [label || "an empty row", group.title];
    showTipIn(lines, canvas, GUTTER + (cursorTime() - view.from) / view.nsPerPixel, y + RULER - scroller.scrollTop + 6);
  }

  /** @param {number} step */
  function changeRow(step) {
    const { tracks } = view.layout;
    const track = view.cursor
      ? tracks[tracks.indexOf(view.cursor.track) + step]
      : tracks.find((track) => track.y >= scroller.scrollTop);
    if (!track) return;
    const { row, graph } = track;
    let index = -1;
    if (row) index = Math.min(seek(row, cursorTime()), row.length / 4 - 1);
    if (graph) index = Math.floor((cursorTime() - graph.from) / graph.interval);
    view.cursor = { track, index };
    readCursor();
  }

  /** @param {number} step */
  function changeMark(step) {
    const { cursor } = view;
    if (!cursor || !(cursor.track.row || cursor.track.graph)) return view.pan(step * PAN_PIXELS);
    const next = { track: cursor.track, index: cursor.index + step };
    const time = timeOfSpot(next);
    if (time === undefined) return;
    view.cursor = next;
    keptTime = time;
    if (time < view.from || time > view.to) view.look(time - (view.to - view.from) / 2, view.to - view.from);
    readCursor();
  }

  function leave() {
    view.cursor = undefined;
    showTip(undefined);
    view.draw();
  }

  scroller.onblur = leave;
  onKeys(scroller, {
    "+": () => view.zoom(0.5, cursorTime()),
    "=": () => view.zoom(0.5, cursorTime()),
    "-": () => view.zoom(2, cursorTime()),
    0: () => view.look(view.whole.from, Infinity),
    "Shift+ArrowLeft": () => view.pan(-PAN_PIXELS),
    "Shift+ArrowRight": () => view.pan(PAN_PIXELS),
    ArrowLeft: () => changeMark(-1),
    ArrowRight: () => changeMark(1),
    ArrowUp: () => changeRow(-1),
    ArrowDown: () => changeRow(1),
    Enter: () => view.cursor && activate(view, view.cursor),
    Escape: leave,
  });
}
