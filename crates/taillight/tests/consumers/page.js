// page.js FILE SCENARIO: uses one of Taillight's pages as a person would.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { withPage } from "./browser.js";

const [file, scenario] = process.argv.slice(2);

/** Goes from the slowest instance down, until its causes match. */
async function findCauses(page, pattern) {
  const causes = () => page.locator("#causes").innerText();
  await page.locator("#latency .plot").press("Home");
  for (let tries = 0; tries < 20 && !pattern.test(await causes()); tries++) await page.keyboard.press("ArrowDown");
  assert.match(await causes(), pattern);
}

const scenarios = {
  // Prints the page's text.
  async read(page) {
    assert.equal(await page.locator("main b:not(.marks), main script, main img").count(), 0);
    console.log(await page.locator("main").innerText());
  },

  // For the program `service`.
  async explore(page) {
    const text = (selector) => page.locator(selector).first().innerText();
    const picture = (id) => page.locator(`#${id} canvas`).evaluate((canvas) => canvas.toDataURL());
    assert.match(await text("#findings"), /get took/);
    assert.match(await text("#trust"), /Complete/);

    const [whole, drawn] = [await text("#timeline .status"), await picture("timeline")];
    await page.getByRole("button", { name: "Zoom in" }).click();
    const zoomed = await text("#timeline .status");
    assert.notEqual(zoomed, whole);
    assert.notEqual(await picture("timeline"), drawn);
    await page.locator("#timeline .scroller").press("ArrowRight");
    assert.notEqual(await text("#timeline .status"), zoomed);
    await page.keyboard.press("0");
    assert.equal(await text("#timeline .status"), whole);

    const slowest = await text("#causes h3");
    await page.locator("#latency .plot").press("ArrowDown");
    assert.notEqual(await text("#causes h3"), slowest);
    await page.keyboard.press("ArrowUp");
    assert.equal(await text("#causes h3"), slowest);
    await findCauses(page, /blocked in .*sync_disk[^]*A typical one took/);
    assert.notEqual(await text("#timeline .status"), whole);

    await page.getByLabel("Source of the flame graph").selectOption("From calls");
    const plain = await picture("flame");
    await page.getByLabel("Search functions").fill("SYNC_");
    assert.match(await text("#flame .status"), /matches [1-9]\d?\.\d%/);
    assert.notEqual(await picture("flame"), plain);
    await page.locator("#flame canvas").click({ position: { x: 5, y: 42 } });
    assert.match(await text("#flame .status"), /^handle: /);
    await page.keyboard.press("ArrowUp");
    await page.keyboard.press("Enter");
    assert.match(await text("#flame .status"), /^main: /);
    await page.goBack();
    await page.goBack();

    await page.getByLabel("Table", { exact: true }).selectOption("Calls");
    const first = () => text("#statistics tbody tr:first-child td:first-child button");
    assert.equal(await first(), "main");
    await page.locator("#statistics").getByRole("button", { name: "function" }).click();
    assert.equal(await first(), "handle");
    await page.locator("#statistics").getByRole("button", { name: "function" }).press("Enter");
    assert.equal(await first(), "sync_disk");
    assert.match(await text("#durations"), /get \(request\): 30,000 requests/);

    const light = await picture("timeline");
    await page.emulateMedia({ colorScheme: "dark" });
    await page.waitForFunction((light) => document.querySelector("#timeline canvas").toDataURL() !== light, light);
  },

  async chain(page) {
    const text = (selector) => page.locator(selector).first().innerText();
    const picture = () => page.locator("#timeline canvas").evaluate((canvas) => canvas.toDataURL());
    const whole = await picture();
    await findCauses(page, /Root cause: .* on rehasher[^]*the mutex `table_mutex`[^]*rehasher .*rehash_table/);
    assert.notEqual(await picture(), whole);
    await page.getByLabel("Source of the flame graph").selectOption("Wall time");
    await page.getByLabel("Search functions").fill("[idle]");
    assert.match(await text("#flame .status"), /matches [1-9]\d\.\d%/);
    await page.getByLabel("Table", { exact: true }).selectOption("Waits");
    assert.match(await text("#statistics tbody"), /lookup\(\), on the mutex `table_mutex`\s+in work/);
  },

  // Prints the seconds until it has been drawn and has answered a click.
  async time(page) {
    await page.getByRole("button", { name: "Zoom in" }).click();
    console.log(await page.evaluate(() => performance.now() / 1000));
  },
};

await withPage(async (page) => {
  const [url, troubles] = [pathToFileURL(file).href, []];
  page.on("console", (message) => troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(error.stack));
  page.on("request", (request) => request.url() === url || troubles.push(request.url()));
  await page.goto(url);
  assert.deepEqual(troubles, []);
  await scenarios[scenario](page);
  assert.deepEqual(troubles, []);
});
