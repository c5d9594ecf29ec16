// Figures as people read them, and the ticks of axes.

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
  return ns === 0 ? "0" : `${value.toFixed(Math.min(decimals, 9))} ${name}`;
}

/**
 * A dash stands for what was not measured.
 * @param {Cell} value
 * @param {Unit} unit
 * @returns {string}
 */
export function figure(value, unit) {
  if (value === null) return "–";
  if (typeof value === "string") return value;
  if (Array.isArray(value) && typeof value[1] === "string") return value[1];
  if (Array.isArray(value)) return value.map((end) => figure(end, unit)).join(" – ");
  if (unit === "ns") return duration(value);
  if (unit === "share") return value > 0 && value < 0.001 ? "<0.1%" : `${(100 * value).toFixed(1)}%`;
  return unit === "ratio" ? `${value.toFixed(3)}×` : value.toLocaleString("en", { maximumFractionDigits: 2 });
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
