// Words for the numbers that the script works out, by the rules of `src/units.rs`, and the ticks of axes.
// Every other figure comes with its words.

/** @type {[number, string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];

/**
 * With `step`, it has the digits that tell it from a time that much later.
 * @param {number} ns
 * @param {number} [step]
 */
export function duration(ns, step) {
  const [size, name] = UNITS.find(([size]) => Math.abs(ns) >= 0.9995 * size) ?? [1, "ns"];
  const value = ns / size;
  const usual = size === 1 ? 0 : Number(Math.abs(value) < 99.95) + Number(Math.abs(value) < 9.995);
  const decimals = step ? Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9)) : usual;
  return ns === 0 && step ? "0" : `${value.toFixed(Math.min(decimals, 9))} ${name}`;
}

/**
 * A time since the start of the recording, in a form that `--from` reads.
 * @param {number} ns
 * @param {number} decimals
 */
export function moment(ns, decimals) {
  const fraction = String(Math.floor(ns % 1e9)).padStart(9, "0");
  return `${Math.floor(ns / 1e9)}.${fraction.slice(0, decimals)}s`;
}

/** @param {number} share */
export function percent(share) {
  // Weights have seven digits, so a sum of them may miss 1 by this much.
  const ROUNDING = 1e-6;
  if (share === 0) return "0%";
  if (share > 1 - ROUNDING) return "100%";
  if (share < 0.001) return "<0.1%";
  return share >= 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

/**
 * @param {number} value
 * @param {Unit} unit
 */
export function amount(value, unit) {
  if (unit === "ns") return duration(value);
  return unit === "share" ? percent(value) : value.toLocaleString("en", { maximumFractionDigits: 2 });
}

/**
 * A count and its noun, as "1 row" or "2 rows".
 * @param {number} count
 * @param {string} singular
 */
export function counted(count, singular, plural = `${singular}s`) {
  return `${amount(count, "count")} ${count === 1 ? singular : plural}`;
}

/**
 * At most about `most` round numbers from `from` to `to`, and the step between them.
 * @param {number} from
 * @param {number} to
 * @param {number} most
 */
export function roundTicks(from, to, most) {
  const least = Math.max((to - from) / Math.max(most, 1), 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((times) => times * power >= least) ?? 10);
  const first = Math.ceil(from / step);
  return {
    step,
    values: Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step),
  };
}
