// Shorter forms of function names, for where the whole name has no room.

/** @import { Func } from "viewer/page.js" */

/** What a reader takes for one character: a flag, or a letter or emoji with all that is joined to it. */
const CHARACTER = /\p{RI}{2}|.(?:\p{M}|\p{Emoji_Modifier}|[\u{e0020}-\u{e007f}]|\u200d.)*/gsu;

const MAX_BRIEF_LENGTH = 32;

/**
 * A name, then without parameters and type arguments, then with only its last two parts, then with only its last.
 * @param {Func} func
 */
export function nameForms({ name, scope, owner, base, mark }) {
  // Alone, `run`, `operator()` or `{closure#0}` says less than the start of what it belongs to.
  const isTelling = base.length > 5 && !/^(?:[{<]|operator\b)/.test(base);
  const last = isTelling || mark ? base + mark : owner + base;
  return [name, scope + owner + base + mark, owner + base + mark, last];
}

/** A brief name as its qualifier, which gives way first, the rest, and any mark. @param {Func} func */
export function splitName({ name, scope, owner, base, mark }) {
  if (name.length > MAX_BRIEF_LENGTH) return [owner, base, mark];
  return name.startsWith(scope + owner) ? [scope + owner, name.slice((scope + owner).length)] : ["", name];
}

/** The form for a narrow list. @param {Func} func */
export function briefName(func) {
  return splitName(func).join("");
}

/** The crate, namespace, package or module that a name begins with, if any. @param {Func} func */
export function moduleOf({ scope, owner, base }) {
  return /^([\w/.-]+?)(?::|\.[A-Z(]|\.[^./]*$)/.exec((scope + owner + base).slice(0, 200))?.[1] ?? "";
}

/** The first characters of a text, none of them cut in two. @param {string} text @param {number} most */
export function characters(text, most) {
  return (text.match(CHARACTER) ?? []).slice(0, most);
}
