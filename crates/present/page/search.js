// Matches text as the reader types it: anywhere in a name, in either case, with * and ? as wildcards.

import { wholeName } from "./names.js";

/**
 * The pieces between stars are found one after another. One expression with `.*` could take minutes to fail.
 * @param {string} sought
 * @returns {(text: string) => boolean}
 */
export function textMatcher(sought) {
  const escaped = (/** @type {string} */ piece) => piece.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("?", ".");
  const pieces = sought.split("*").map((piece) => new RegExp(escaped(piece), "gi"));
  return (text) => {
    let from = 0;
    for (const piece of pieces) {
      piece.lastIndex = from;
      if (!piece.test(text)) return false;
      from = piece.lastIndex;
    }
    return true;
  };
}

/**
 * Nothing matches an empty search.
 * @param {string} sought
 * @returns {(name: Name) => boolean}
 */
export function nameMatcher(sought) {
  const matches = textMatcher(sought);
  /** @type {Record<Name, boolean>} */
  const known = {};
  return (name) => sought !== "" && name >= 0 && (known[name] ??= matches(wholeName(name)));
}
