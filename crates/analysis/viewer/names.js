// Shorter forms of function names, for where the whole name has no room.

/** @type {Map<string, string[]>} */
const knownForms = new Map();

/**
 * A name, then without parameters and type arguments, then with only its last two parts, then with only its last.
 * @param {string} name
 */
export function nameForms(name) {
  let forms = knownForms.get(name);
  if (!forms) {
    const plain = withoutArguments(name);
    const starts = [...plain.matchAll(/(?:::|[.:]|\/(?=[a-z]))(?=[^:.])(?![\w#]*})/gi)].map(
      (it) => it.index + it[0].length,
    );
    // An address in a library, or a note in brackets, has no parts.
    const isWhole = /^\[|\+0x[0-9a-f]+$/.test(name);
    const [two, last] = [plain.slice(starts.at(-2)), plain.slice(starts.at(-1))];
    // Alone, `run`, `new` or `{closure#0}` says less than the start of what it belongs to.
    forms = isWhole ? [name] : [name, plain, two, last.length > 5 && !last.startsWith("{") ? last : two];
    knownForms.set(name, forms);
  }
  return forms;
}

/** The form for a narrow list. @param {string} name */
export function briefName(name) {
  return name.length <= 32 ? name : (nameForms(name)[2] ?? name);
}

/** A brief name as its qualifier, which can give way, and the rest. @param {string} name */
export function splitName(name) {
  const brief = briefName(name);
  const [qualifier = ""] = (nameForms(name).length > 1 && /^[\w$:./]*[:.](?=[A-Za-z_~])/.exec(brief)) || [];
  return [qualifier, brief.slice(qualifier.length)];
}

/** The crate, namespace, package or module that a name begins with, if any. @param {string} name */
export function moduleOf(name) {
  const [, plain = ""] = nameForms(name);
  return /^([\w/.-]+?)(?::|\.[A-Z(]|\.[^./]*$)/.exec(plain.slice(0, 200))?.[1] ?? "";
}

/** @param {string} name */
function withoutArguments(name) {
  // Rust's `<Type as Trait>::method` is known by its type, and an operator's brackets do not pair up.
  const subject = name.replace(/^<(?:&(?:mut )?)?([\w:]+)/, "$1<");
  if (/operator ?[<>(-]/.test(subject)) return subject.replace(/\([^)].*/, "");
  let [plain, depth, previous] = ["", 0, ""];
  for (const character of subject) {
    if ("<(".includes(character) && (depth > 0 || /[\w>}]/.test(previous) || plain.endsWith("::"))) depth++;
    else if (depth === 0) plain += character;
    else if (character === ")" || (character === ">" && previous !== "-")) depth--;
    previous = character;
  }
  return plain.replace(/:{4}/g, "::").replace(/(::| const)$/, "") || name;
}
