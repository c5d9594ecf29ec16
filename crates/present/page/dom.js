// Builds the page's elements. Text is only ever added as text.

/** @typedef {Node | string} Child */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Adds a section to the page, and a link to it.
 * @param {string} id
 * @param {string} title
 * @param {string} note
 */
export function section(id, title, note) {
  const tools = html("div", { class: "tools" });
  const body = html(
    "section",
    { id },
    html("header", {}, html("h2", {}, title), tools),
    html("p", { class: "note" }, note),
  );
  document.querySelector("main")?.append(body);
  document.querySelector("nav")?.append(html("a", { href: `#section=${id}`, "data-section": id }, title));
  return { body, tools };
}

/**
 * @param {string} label
 * @param {() => void} act
 */
export function button(label, act) {
  return Object.assign(html("button", { type: "button" }, label), { onclick: act });
}

/**
 * A menu, which is hidden if it has one choice.
 * @param {string} label
 * @param {string[]} choices
 * @param {(index: number) => void} choose
 */
export function menu(label, choices, choose) {
  const select = html("select", { "aria-label": label }, ...choices.map((choice) => html("option", {}, choice)));
  return Object.assign(select, { hidden: choices.length < 2, onchange: () => choose(select.selectedIndex) });
}

/**
 * @param {string} label
 * @param {(text: string) => void} find
 */
export function searchBox(label, find) {
  const input = html("input", { type: "search", placeholder: `${label}, with * and ?`, "aria-label": label });
  return Object.assign(input, { oninput: () => find(input.value) });
}

/**
 * @param {[string, string][]} entries Each a colour's name in the style sheet, and its meaning.
 * @param {string} rest What any other colours mean.
 */
export function legend(entries, rest = "") {
  const keys = entries.map(([name, label]) =>
    html("span", {}, html("i", { style: `background: var(--${name})` }), label),
  );
  return html("p", { class: "legend" }, ...keys, rest);
}

/** @param {string[]} texts */
export function notes(texts) {
  return texts.map((text) => html("p", { class: "note status" }, text));
}

/**
 * Scrolls `scroller`, and not the page, until the part from `top` to `bottom` is in view.
 * @param {HTMLElement} scroller
 * @param {number} top
 * @param {number} bottom
 */
export function scrollWithin(scroller, top, bottom) {
  // Headings stay at the top of a scroller, and cover this much.
  const HEADINGS = 26;
  if (top < scroller.scrollTop + HEADINGS || bottom > scroller.scrollTop + scroller.clientHeight) {
    scroller.scrollTop = top - scroller.clientHeight / 2;
  }
}

/**
 * Runs the action of each key that is pressed in `element`. A key with Shift is named as "Shift+ArrowLeft".
 * @param {HTMLElement} element
 * @param {Record<string, () => void>} actions
 */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const action = (event.shiftKey && actions[`Shift+${event.key}`]) || actions[event.key];
    if (!action || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  });
}

/**
 * Calls `draw` now, and whenever the page's width or colours change.
 * @param {() => void} draw
 */
export function keepDrawn(draw) {
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
}
