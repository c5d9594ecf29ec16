// main.js BROWSER SCENARIO: checks that a page in the current folder says what the JSON beside it says.
//
// It reads only what a person would: tooltips, text and the address. Puppeteer drives both browsers, since
// Playwright cannot drive Debian's Firefox.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import puppeteer from "puppeteer-core";
import { comparison, filters, longNames, ranks } from "./others.js";
import { Reader } from "./reader.js";
import { workers } from "./workers.js";

const [name, scenario] = process.argv.slice(2);
const SCENARIOS = { workers, filters, longNames, comparison, ranks };
const BROWSERS = {
  chromium: { browser: "chrome", args: ["--no-sandbox", "--disable-background-networking", "--disable-quic"] },
  "firefox-esr": { browser: "firefox" },
};
const TIMEOUT_MS = 120_000;

const browser = await puppeteer.launch({
  ...BROWSERS[name],
  executablePath: execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim(),
  defaultViewport: { width: 1300, height: 900 },
  timeout: TIMEOUT_MS,
});
try {
  const page = await browser.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  try {
    await SCENARIOS[scenario](new Reader(page));
  } finally {
    assert.deepEqual(errors, []);
  }
} finally {
  await browser.close();
}
