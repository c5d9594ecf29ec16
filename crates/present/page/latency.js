// Latency over time, and why the slowest were slow.

import { stepsUnder } from "./chain.js";
import { button, html, keepDrawn, section, svg } from "./dom.js";
import { linearAxis, logAxis, plot } from "./plot.js";
import { duration } from "./units.js";

/**
 * One instance's causes, as a bar and a table.
 * @param {string} title
 * @param {Cause[]} causes
 * @param {boolean} hasExcess
 * @param {string | null} root The end of its chain, as a sentence.
 */
function breakdown(title, causes, hasExcess, root) {
  const whole = causes.reduce((sum, cause) => sum + cause.ns, 0);
  const part = (/** @type {Cause} */ cause) =>
    html("i", { style: `flex: ${cause.ns / whole}; background: var(--${cause.kind})`, title: cause.label });
  const line = (/** @type {Cause} */ cause, depth = 0) =>
    html(
      "tr",
      {},
      html("td", {}, duration(cause.ns)),
      html("td", {}, hasExcess && !depth ? `${cause.excess > 0 ? "+" : ""}${duration(cause.excess)}` : ""),
      html(
        "td",
        { class: "text", style: `padding-left: ${0.5 + 1.25 * depth}em` },
        html("i", { style: `background: var(--${cause.kind})` }),
        cause.holder ? `${cause.holder.name}: ` : "",
        html("b", {}, cause.label),
        ` ${cause.text}`,
      ),
    );
  const head = html(
    "tr",
    {},
    html("th", {}, "time"),
    html("th", {}, hasExcess ? "excess" : ""),
    html("th", { class: "text" }, "cause"),
  );
  const lines = causes
    .filter((cause) => cause.ns >= whole / 500)
    .flatMap((cause) => [line(cause), ...stepsUnder(cause, whole).map((step) => line(step.cause, step.depth))]);
  return html(
    "div",
    {},
    html("h3", {}, title),
    root ? html("p", {}, root) : "",
    html("div", { class: "bar" }, ...causes.map(part)),
    html("table", {}, head, ...lines),
  );
}

/**
 * @param {Why} why
 * @param {(slow: Slow, scrolls: boolean) => void} jump Shows an instance on the timeline.
 */
export function showLatency({ title, typical, median, slowest, points }, jump) {
  const note = `${title}. The dots are a fair sample, and the slowest thousand. Choose a ringed one to see why it was slow.`;
  const { body, tools } = section("latency", "Latency", note);
  const [holder, detail] = [html("div"), html("div", { class: "pair", id: "causes", "aria-live": "polite" })];
  body.append(holder, detail);
  let chosen = slowest[0];
  tools.append(button("Show on the timeline", () => jump(chosen, true)));

  /** @param {Slow} slow */
  function explain(slow) {
    chosen = slow;
    holder
      .querySelectorAll(".slow")
      .forEach((ring, index) => ring.setAttribute("aria-pressed", String(slowest[index] === slow)));
    detail.replaceChildren(breakdown(slow.headline, slow.causes, true, slow.root));
    if (typical.length) detail.append(breakdown(`A typical one took ${duration(median)}`, typical, false, null));
  }

  keepDrawn(() => {
    const all = [...points, ...slowest.map((slow) => [slow.time, slow.duration])];
    const [times, lengths] = [0, 1].map((column) => all.map((point) => point[column]));
    const { root, x, y } = plot(
      holder,
      linearAxis("time from the start", 0.98 * Math.min(...times), 1.01 * Math.max(...times), duration),
      logAxis("duration", Math.min(...lengths), Math.max(...lengths), duration),
    );
    root.append(
      svg("path", {
        class: "dots",
        d: points.map(([time, ns]) => `M${x(time).toFixed(1)} ${y(ns).toFixed(1)}h0`).join(""),
      }),
    );
    for (const slow of slowest) {
      const place = { cx: x(slow.time), cy: y(slow.duration), r: 6, fill: `var(--${slow.causes[0]?.kind})` };
      const ring = svg(
        "circle",
        { ...place, class: "slow", tabindex: 0, role: "button" },
        svg("title", {}, slow.headline),
      );
      const choose = () => {
        explain(slow);
        jump(slow, false);
      };
      ring.onclick = choose;
      ring.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        choose();
      };
      root.append(ring);
    }
    explain(chosen);
  });
}
