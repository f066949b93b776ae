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
    const starts = [...plain.matchAll(/(?:::|[.:]|\/(?=[a-z]))(?=[^:.])/gi)].map((it) => it.index + it[0].length);
    // An address in a library, or a note in brackets, has no parts.
    const isWhole = /^\[|\+0x[0-9a-f]+$/.test(name);
    forms = isWhole ? [name] : [name, plain, plain.slice(starts.at(-2)), plain.slice(starts.at(-1))];
    knownForms.set(name, forms);
  }
  return forms;
}

/** The form for a narrow list. @param {string} name */
export function briefName(name) {
  return name.length <= 32 ? name : (nameForms(name)[2] ?? name);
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
