// Finds the segments in one row of the timeline. A row holds four numbers for each, as `Lane` says.

/** @typedef {{index: number, from: number, length: number, name: number, count: number}} Segment */

/** A segment narrower than this many pixels is thin. The pointer finds one from as far away. */
const THIN_PIXELS = 3;

/**
 * Makes each segment's first number its time. Call this once.
 * @param {number[]} row
 */
export function accumulate(row) {
  for (let at = 4; at < row.length; at += 4) row[at] += row[at - 4];
}

/**
 * @param {number[]} row
 * @param {number} index
 * @returns {Segment | undefined}
 */
export function segmentAt(row, index) {
  const at = 4 * index;
  if (at < 0 || at >= row.length) return undefined;
  return { index, from: row[at], length: row[at + 1], name: row[at + 2], count: row[at + 3] };
}

/**
 * The index of the first segment that does not end before `time`.
 * @param {number[]} row
 * @param {number} time
 */
export function seek(row, time) {
  let low = 0;
  let high = row.length / 4;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row[4 * middle] + row[4 * middle + 1] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The segments that touch a time range.
 * @param {number[]} row
 * @param {number} from
 * @param {number} to
 */
export function* segmentsIn(row, from, to) {
  let segment = segmentAt(row, seek(row, from));
  while (segment && segment.from <= to) {
    yield segment;
    segment = segmentAt(row, segment.index + 1);
  }
}

/**
 * The segment that a pointer at `time` means. A thin one wins over a wide one, which can be met elsewhere.
 * @param {number[]} row
 * @param {number} time
 * @param {number} nsPerPixel
 */
export function segmentNear(row, time, nsPerPixel) {
  const reach = THIN_PIXELS * nsPerPixel;
  const distance = (/** @type {Segment} */ { from, length }) =>
    Math.max(from - time, time - from - length, 0) + (length < reach ? 0 : reach);
  let nearest;
  for (const segment of segmentsIn(row, time - reach, time + reach)) {
    if (!nearest || distance(segment) < distance(nearest)) nearest = segment;
  }
  return nearest;
}
