// The chain under a slow instance: which thread waited for which, and when.

/** A nested cause is shown if it has this share of the instance. */
const LEAST_SHARE = 0.02;

/**
 * @typedef {object} Step
 * @property {Cause} cause
 * @property {number} depth
 * @property {{pid: number, tid: number}} waiter The thread that waited for the cause's holder.
 */

/**
 * The causes under `parent` that are worth showing, each before those under it.
 * @param {Cause} parent
 * @param {number} whole The instance's duration.
 * @param {{pid: number, tid: number}} waiter
 * @returns {Step[]}
 */
export function stepsUnder(parent, whole, waiter = { pid: 0, tid: 0 }, depth = 1) {
  return parent.causes
    .filter((cause) => cause.ns >= LEAST_SHARE * whole)
    .flatMap((cause) => [{ cause, depth, waiter }, ...stepsUnder(cause, whole, cause.holder ?? waiter, depth + 1)]);
}

/**
 * The steps of an instance's chain that lead from one thread to another.
 * @param {Slow | undefined} slow
 */
export function linksOf(slow) {
  const steps = slow?.causes.flatMap((cause) => stepsUnder(cause, slow.duration, slow)) ?? [];
  return steps.flatMap(({ cause: { holder }, waiter }) =>
    holder && holder.tid !== waiter.tid ? [{ holder, waiter }] : [],
  );
}
