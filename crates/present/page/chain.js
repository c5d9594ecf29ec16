// The chain under a slow instance: which thread waited for which, and when.

/**
 * @typedef {object} Step
 * @property {Cause} cause
 * @property {number} depth
 * @property {ThreadKey | null} waiter The thread that waited for the cause's holder.
 */

/**
 * Each of `causes`, followed by the causes under it.
 * @param {Cause[]} causes
 * @param {ThreadKey | null} waiter
 * @returns {Step[]}
 */
export function stepsOf(causes, waiter = null, depth = 0) {
  return causes.flatMap((cause) => [
    { cause, depth, waiter },
    ...stepsOf(cause.causes, cause.holder?.thread ?? waiter, depth + 1),
  ]);
}

/**
 * The steps of an instance's chain that lead from one thread to another.
 * @param {Dot | undefined} dot
 */
export function linksOf(dot) {
  return stepsOf(dot?.causes ?? [], dot?.thread).flatMap(({ cause: { holder }, waiter }) =>
    holder && waiter && holder.thread !== waiter ? [{ holder, waiter }] : [],
  );
}
