// Reads figures back from their words, and compares them with the JSON's numbers.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

const SIZES = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9, "%": 0.01, "": 1 };

export function json(name) {
  return JSON.parse(readFileSync(`${name}.json`, "utf8"));
}

/** Whether `text` is `value`, rounded to the digits that it has. */
export function says(text, value) {
  if (text === "<0.1%") return value > 0 && value < 0.001;
  if (text === ">99.9%") return value >= 0.999 && value < 1;
  const [, whole, decimals = "", unit] = /^≥?([\d,]+)(?:\.(\d+))? ?(.*)$/.exec(text) ?? [];
  const halfStep = 0.5001 * SIZES[unit] * 10 ** -decimals.length;
  return Math.abs(Number(`${whole?.replaceAll(",", "")}.${decimals}0`) * SIZES[unit] - value) <= halfStep;
}

export function assertSays(text, value) {
  assert.ok(says(text, value), `"${text}" is not ${value}`);
}

/** A duration is a range up to the raw one, if that is over a tenth longer. */
export function assertEstimate(text, corrected, raw) {
  const [from, to] = text.split("–");
  assert.equal(to !== undefined, raw > 1.1 * corrected && raw - corrected >= 1, `"${text}" for ${corrected}, ${raw}`);
  if (to === undefined) return assertSays(from, corrected);
  assertSays(from.includes(" ") ? from : `${from} ${to.split(" ")[1]}`, corrected);
  assertSays(to, raw);
}

/** Whether a moment such as "1.234567s" is `ns`, cut to the digits that it has. */
export function isMoment(text, ns) {
  const [, seconds, digits] = /^(\d+)\.(\d+)s$/.exec(text);
  const past = ns - Number(seconds) * 1e9 - Number(digits.padEnd(9, "0"));
  return past >= 0 && past < 10 ** (9 - digits.length);
}
