// page.js FILE SCENARIO: uses one of Taillight's pages as a person would.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { withPage } from "./browser.js";

const [file, scenario] = process.argv.slice(2);

const scenarios = {
  // Prints the page's text.
  async read(page) {
    assert.equal(await page.locator("main b:not(#causes b), main script, main img").count(), 0);
    console.log(await page.locator("main").innerText());
  },

  // For the program `service`.
  async explore(page) {
    const text = (selector) => page.locator(selector).innerText();
    const picture = (id) => page.locator(`#${id} canvas`).evaluate((canvas) => canvas.toDataURL());
    assert.match(await text("#findings"), /get \d+ took/);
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

    const [slowest, second] = [page.locator(".slow").nth(0), page.locator(".slow").nth(1)];
    await second.press("Enter");
    assert.ok((await text("#causes")).includes(await second.textContent()));
    await slowest.dispatchEvent("click");
    assert.ok((await text("#causes")).includes(await slowest.textContent()));
    assert.match(await text("#causes"), /blocked in .*sync_disk[^]*A typical one took/);
    assert.notEqual(await text("#timeline .status"), whole);

    await page.getByLabel("Source of the flame graph").selectOption("From calls");
    const plain = await picture("flame");
    await page.getByLabel("Search functions").fill("SYNC_");
    assert.match(await text("#flame .status"), /matches [1-9]\d?\.\d%/);
    assert.notEqual(await picture("flame"), plain);
    await page.locator("#flame canvas").click({ position: { x: 5, y: 42 } });
    assert.match(await text("#flame .status"), /^handle: /);
    await page.keyboard.press("ArrowUp");
    assert.match(await text("#flame .status"), /^main: /);

    await page.getByLabel("Table").selectOption("Calls");
    const first = () => text("#statistics tbody tr:first-child td:first-child");
    assert.equal(await first(), "main");
    await page.locator("#statistics").getByRole("button", { name: "function" }).click();
    assert.equal(await first(), "handle");
    await page.locator("#statistics").getByRole("button", { name: "function" }).press("Enter");
    assert.equal(await first(), "sync_disk");
    assert.match(await text("#durations"), /get: 30,000 timed/);

    const light = await picture("timeline");
    await page.emulateMedia({ colorScheme: "dark" });
    await page.waitForFunction((light) => document.querySelector("#timeline canvas").toDataURL() !== light, light);
  },

  async chain(page) {
    const text = (selector) => page.locator(selector).innerText();
    const picture = () => page.locator("#timeline canvas").evaluate((canvas) => canvas.toDataURL());
    const whole = await picture();
    let found = false;
    for (const ring of await page.locator(".slow").all()) {
      await ring.dispatchEvent("click");
      found = /Root cause: .* on rehasher[^]*the mutex `table_mutex`[^]*rehasher .*rehash_table/.test(
        await text("#causes"),
      );
      if (found) break;
    }
    assert.ok(found, await text("#causes"));
    assert.notEqual(await picture(), whole);
    await page.getByLabel("Source of the flame graph").selectOption("Wall time");
    await page.getByLabel("Search functions").fill("[idle]");
    assert.match(await text("#flame .status"), /matches [1-9]\d\.\d%/);
    await page.getByLabel("Table").selectOption("Waits");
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
