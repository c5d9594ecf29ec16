// Latency over time, and beside it why the chosen instance was slow.

import { breakdown } from "./causes.js";
import { button, html, keepDrawn, legend, notes, onKeys, section, svg } from "./dom.js";
import { linearAxis, logAxis, plot } from "./plot.js";
import { amend, goTo, select, selectedNumber, watch } from "./selection.js";
import { tooltip } from "./tip.js";
import { duration, moment } from "./units.js";

const PLOT_HEIGHT = 340;
/** The pointer finds a dot within this many pixels. */
const DOT_REACH = 12;
/** An explained dot counts as this many pixels nearer than one that is not. */
const EXPLAINED_ADVANTAGE = 3;

/**
 * The explained instances, and then the others from the slowest down.
 * @param {Why | null} why
 * @returns {Dot[]}
 */
export function dotsOf(why) {
  const others = (why?.points ?? []).map(([time, ns]) => {
    const headline = `This one took ${duration(ns)}, at ${moment(time, 6)}`;
    return { headline, root: null, thread: null, time, duration: ns, stages: [], causes: [] };
  });
  return [...(why?.slowest ?? []), ...others.sort((a, b) => b.duration - a.duration)];
}

/**
 * @param {Dot} dot
 * @param {Why} why
 */
function explanation(dot, { slowest, typical, typical_title }) {
  const parts = [html("h3", {}, dot.headline), dot.root ? html("p", {}, dot.root) : ""];
  if (dot.thread === null) {
    const range = `--from ${moment(dot.time, 9)} --to ${moment(dot.time + dot.duration, 9)}`;
    const reason = `The page has the causes of the slowest ${slowest.length}. For this one, run `;
    parts.push(html("p", {}, reason, html("code", {}, `taillight why ${range}`)));
  } else {
    parts.push(...breakdown(dot.causes, true));
  }
  if (typical.length) parts.push(html("h3", {}, typical_title), ...breakdown(typical, false));
  return parts;
}

/** @param {Dot[]} slowest */
function causeLegend(slowest) {
  /** @type {Map<string, string>} */
  const kinds = new Map();
  for (const { causes } of slowest) if (causes[0]?.kind) kinds.set(causes[0].kind, causes[0].label);
  return legend([...kinds], "A large dot has the colour of its main cause.");
}

/**
 * Returns the ring that marks the chosen dot, and where each dot is.
 * @param {HTMLElement} holder
 * @param {Dot[]} dots
 */
function drawDots(holder, dots) {
  const times = dots.map((dot) => dot.time);
  const lengths = dots.map((dot) => dot.duration);
  const margin = 0.02 * (Math.max(...times) - Math.min(...times) || times[0]);
  const { root, x, y } = plot(
    holder,
    linearAxis("time from the start", Math.max(Math.min(...times) - margin, 0), Math.max(...times) + margin, duration),
    logAxis("duration", Math.min(...lengths), Math.max(...lengths), duration),
    PLOT_HEIGHT,
  );
  const places = dots.map((dot) => ({ cx: x(dot.time), cy: y(dot.duration) }));
  const others = places.filter((_, index) => dots[index].thread === null);
  const circles = dots.flatMap(({ thread, causes }, index) =>
    thread === null ? [] : svg("circle", { ...places[index], class: "slow", r: 4, fill: `var(--${causes[0]?.kind})` }),
  );
  const ring = svg("circle", { class: "ring", r: 8 });
  const d = others.map(({ cx, cy }) => `M${cx.toFixed(1)} ${cy.toFixed(1)}h0`).join("");
  root.append(svg("path", { class: "dots", d }), ...circles.reverse(), ring);
  return { ring, places };
}

/**
 * @param {Why} why
 * @param {Dot[]} dots
 * @param {boolean} hasTimeline
 */
export function showLatency(why, dots, hasTimeline) {
  const large = `The large dots are the ${why.slowest.length} slowest`;
  const small = why.points.length ? ", and the small ones are the next slowest and a random sample" : "";
  const note = `${why.title}. ${large}${small}. Click one, or use the arrow keys, to see why it was slow.`;
  const { body, tools } = section("latency", "Latency", note);
  const holder = html("div", { class: "plot", tabindex: 0, role: "application", "aria-label": "Instances by time" });
  const detail = html("div", { id: "causes", "aria-live": "polite" });
  const left = html("div", {}, holder, causeLegend(why.slowest), ...notes(why.tail));
  body.append(html("div", { class: "beside" }, left, detail));

  const chosen = () => Math.min(selectedNumber("dot") ?? 0, dots.length - 1);
  const withDot = (/** @type {number} */ dot) => ({ dot, from: "", to: "" });
  /** @type {ReturnType<typeof drawDots>} */
  let drawn;
  function moveRing() {
    const { cx, cy } = drawn.places[chosen()];
    drawn.ring.setAttribute("cx", String(cx));
    drawn.ring.setAttribute("cy", String(cy));
  }
  keepDrawn(() => {
    drawn = drawDots(holder, dots);
    moveRing();
  });
  watch(["dot"], () => {
    detail.replaceChildren(...explanation(dots[chosen()], why));
    moveRing();
  });

  /** -1 if no dot is near the pointer. */
  function nearest(/** @type {MouseEvent} */ { clientX, clientY }) {
    const { left, top } = holder.getBoundingClientRect();
    const distances = drawn.places.map(
      ({ cx, cy }, index) =>
        Math.hypot(left + cx - clientX, top + cy - clientY) - (index < why.slowest.length ? EXPLAINED_ADVANTAGE : 0),
    );
    const least = Math.min(...distances);
    return least <= DOT_REACH ? distances.indexOf(least) : -1;
  }
  holder.onclick = (event) => nearest(event) >= 0 && select(withDot(nearest(event)));
  tooltip(holder, (event) => {
    const dot = dots[nearest(event)];
    return dot && [dot.headline, ...dot.causes.slice(0, 1).map((cause) => `${cause.time} ${cause.text}`)];
  });

  const byTime = why.slowest.map((_, index) => index).sort((a, b) => dots[a].time - dots[b].time);
  const step = (/** @type {number | undefined} */ dot) => dot !== undefined && dots[dot] && amend(withDot(dot));
  const showOnTimeline = () => hasTimeline && goTo("timeline", withDot(chosen()));
  onKeys(holder, {
    ArrowUp: () => step(chosen() - 1),
    ArrowDown: () => step(chosen() + 1),
    ArrowLeft: () => step(byTime[byTime.indexOf(chosen()) - 1]),
    ArrowRight: () => step(byTime[byTime.indexOf(chosen()) + 1]),
    Home: () => step(0),
    Enter: showOnTimeline,
  });
  tools.append(
    button("Slower", () => step(chosen() - 1)),
    button("Faster", () => step(chosen() + 1)),
    hasTimeline ? button("Show on the timeline", showOnTimeline) : "",
  );
}
