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
  document.querySelector("nav")?.append(html("a", { href: `#${id}` }, title));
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
 * @param {(text: string) => void} find Gets the text in lower case.
 */
export function searchBox(label, find) {
  const input = html("input", { type: "search", placeholder: label, "aria-label": label });
  return Object.assign(input, { oninput: () => find(input.value.toLowerCase()) });
}

/** @param {[string, string][]} entries Each a colour's name in the style sheet, and its meaning. */
export function legend(entries) {
  const keys = entries.map(([name, label]) =>
    html("span", {}, html("i", { style: `background: var(--${name})` }), label),
  );
  return html("p", { class: "legend" }, ...keys);
}

/**
 * Shows beside the pointer what `describe` says of that spot. The first line is a heading.
 * @param {HTMLElement} element
 * @param {(event: PointerEvent) => string[] | undefined} describe
 */
export function tooltip(element, describe) {
  const tip = html("div", { class: "tip", hidden: "" });
  document.body.append(tip);
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const lines = describe(event);
    tip.hidden = !lines;
    tip.replaceChildren(...(lines ?? []).map((line) => html("div", {}, line)));
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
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
