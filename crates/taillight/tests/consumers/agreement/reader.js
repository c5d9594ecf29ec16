// What a person does with a page: points, types, and reads.

import { pathToFileURL } from "node:url";

/** The height of a row on a canvas. */
export const ROW = 17;

export class Reader {
  constructor(page) {
    this.page = page;
  }

  /** Loads the page anew, as from a link that was shared. */
  async open(file, hash = "") {
    await this.page.goto("about:blank");
    await this.page.goto(pathToFileURL(file).href + hash);
    await this.page.waitForSelector("#chosen");
  }

  hash() {
    return this.page.evaluate(() => location.hash);
  }

  /** The page hears of the change before this does, since it began to listen first. */
  back() {
    return this.page.evaluate(
      () =>
        new Promise((resolve) => {
          addEventListener("hashchange", () => resolve(), { once: true });
          history.back();
        }),
    );
  }

  text(selector) {
    return this.page.$eval(selector, (element) => element.innerText);
  }

  texts(selector) {
    return this.page.$$eval(selector, (elements) => elements.map((element) => element.innerText));
  }

  /** Each row of a table, as its cells' texts by their headings, with its `marks` and its `name`. */
  rows(selector) {
    return this.page.$eval(selector, (table) => {
      const headings = [...table.querySelectorAll("th")].map((heading) => heading.textContent);
      return [...table.querySelectorAll("tbody tr")].map((row) => ({
        ...Object.fromEntries([...row.cells].map((cell, column) => [headings[column], cell.textContent])),
        marks: row.querySelector(".marks")?.textContent,
        name: row.querySelector(".link")?.title,
        isFound: row.classList.contains("found"),
      }));
    });
  }

  /** The tooltip's lines. */
  tip() {
    return this.texts(".tip:not([hidden]) div");
  }

  /** Scrolls the element to the middle of the window, and returns where it is. */
  show(selector) {
    return this.page.$eval(selector, (element) => {
      element.scrollIntoView({ block: "center" });
      return element.getBoundingClientRect().toJSON();
    });
  }

  async hover(x, y) {
    await this.page.mouse.move(Math.round(x), Math.round(y));
    return this.tip();
  }

  focus(selector) {
    return this.page.$eval(selector, (element) => element.focus());
  }

  async press(key) {
    await this.page.keyboard.press(key);
    return this.tip();
  }

  /** Clicks the first button with this text. */
  async click(section, label) {
    const find = (section, label) =>
      [...document.querySelectorAll(`${section} button`)].find((button) => button.textContent === label);
    const button = await this.page.evaluateHandle(find, section, label);
    await button.evaluate((button) => button.scrollIntoView({ block: "center" }));
    await button.click();
  }

  async search(text) {
    await this.click("#flame", "Reset");
    await this.page.type("#flame input", text);
    return this.text("#flame > .status");
  }

  /** How many of a canvas's pixels in view have one of the style sheet's colours. */
  pixelsOf(selector, colour) {
    const count = (canvas, colour) => {
      const wanted = getComputedStyle(canvas).getPropertyValue(`--${colour}`).trim();
      const { top, width } = canvas.getBoundingClientRect();
      const around = canvas.parentElement.getBoundingClientRect();
      const from = Math.max(top, around.top, 0) - top;
      const to = Math.min(around.bottom, innerHeight) - top;
      const { data } = canvas.getContext("2d").getImageData(0, from, width, Math.max(to - from, 1));
      const rgb = parseInt(wanted.slice(1), 16);
      let found = 0;
      for (let at = 0; at < data.length; at += 4)
        found += (data[at] << 16) + (data[at + 1] << 8) + data[at + 2] === rgb;
      return found;
    };
    return this.page.$eval(selector, count, colour);
  }
}
