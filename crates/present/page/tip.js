// The one tooltip, which both the pointer and the keyboard show. A screen reader reads it out.

import { html } from "./dom.js";

const tip = html("div", { class: "tip", role: "status", hidden: "" });

/**
 * Shows `lines` beside a spot in the window, or hides the tooltip if there are none. The first is a heading.
 * @param {string[] | undefined} lines
 */
export function showTip(lines, x = 0, y = 0) {
  if (!tip.isConnected) document.body.append(tip);
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.map((line) => html("div", {}, line)));
  tip.style.left = "0";
  const below = y + 16;
  tip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.max(0, below + tip.offsetHeight < innerHeight ? below : y - tip.offsetHeight - 16)}px`;
}

/**
 * The same, for a spot in `element`.
 * @param {string[] | undefined} lines
 * @param {Element} element
 * @param {number} x
 * @param {number} y
 */
export function showTipIn(lines, element, x, y) {
  const { left, top } = element.getBoundingClientRect();
  showTip(lines, left + x, top + y);
}

/**
 * Shows beside the pointer what `describe` says of that spot.
 * @param {HTMLElement} element
 * @param {(event: PointerEvent) => string[] | undefined} describe
 */
export function tooltip(element, describe) {
  element.addEventListener("pointermove", (event) => showTip(describe(event), event.clientX, event.clientY));
  element.addEventListener("pointerleave", () => showTip(undefined));
  (element.closest("[tabindex]") ?? element).addEventListener("focusout", () => showTip(undefined));
}
