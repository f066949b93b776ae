// The data that `src/export/html` puts in the page. Times are nanoseconds, and weights are in the page's unit.

/** @typedef {"nanoseconds" | "bytes" | "count"} Unit */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {"cpu" | "wall" | "trace" | "alloc" | "event"} mode
 * @property {Unit} unit
 * @property {Summary} summary
 * @property {Func[]} functions Number 0 is the root's.
 * @property {string[]} files Number 0 is an unknown file.
 * @property {{function: number[], file: number[], line: number[], inlined: number[]}} sites Lines of functions.
 * @property {{rise: number[], site: number[]}} nodes The call tree by line, each node before its descendants.
 * @property {(number[] | null)[]} totals For the profile and its base, each function's total if nodes were dropped.
 * @property {number} last The time of the last sample or free, or 0 where samples have no times.
 * @property {number} tick The length of one step of a track's times.
 * @property {Track[]} tracks The busiest comes first.
 * @property {number} stretch In a trace, the time that leads up to a sample and that it sums up. Otherwise 0.
 * @property {Lane[]} calls
 * @property {number[] | null} base In a comparison, the earlier profile's weight on each node.
 * @property {Listing[]} listings
 * @property {Record<number, Source> | null} sources By file, or null where source text was not asked for.
 */

/**
 * @typedef {object} Summary
 * @property {string} measure What the weights are, such as "CPU time".
 * @property {{text: string, warning: boolean}[]} headline
 * @property {[string, string][]} facts
 * @property {{text: string, warning: boolean}[]} notes
 */

/**
 * @typedef {object} Func
 * @property {string} name
 * @property {string} library
 * @property {string} language
 * @property {"code" | "root" | "cut" | "omitted"} kind
 */

/**
 * One thread's samples as columns, in order of time. A column that would say nothing is empty.
 * @typedef {object} Track
 * @property {number} thread
 * @property {string} name
 * @property {number[]} step Ticks since the previous sample.
 * @property {number[]} time
 * @property {number[]} node
 * @property {number[]} weight
 * @property {number[]} count Calls or allocations.
 * @property {number[]} state The activity, and the bits below.
 * @property {number[]} life Ticks until the allocation was freed.
 * @property {number[]} instruction Counted from 1 through all listings, or 0.
 */

/**
 * One thread's calls as columns, in order of their starts.
 * @typedef {object} Lane
 * @property {number} thread
 * @property {number[]} step Nanoseconds since the previous call began.
 * @property {number[]} start
 * @property {number[]} duration
 * @property {number[]} depth
 * @property {number[]} function
 */

/** @typedef {{name: string, kind: string, instructions: Instruction[]}} Listing `kind` is a library or a compiler. */

/**
 * @typedef {object} Instruction
 * @property {number} number As a track has it, or 0 if it has no samples.
 * @property {string} address
 * @property {string} text
 * @property {[number, number, number][]} places The function, file and line of each, innermost first.
 */

/** @typedef {{lines?: string[], problem?: string}} Source */

export const STATE = { activity: 3, blocked: 1, gc: 2, neverFreed: 4, liveAtPeak: 8 };

/** @returns {Promise<Page>} */
export async function readPage() {
  const packed = atob(document.getElementById("profile")?.textContent ?? "");
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < packed.length; at++) bytes[at] = packed.charCodeAt(at);
  /** @type {Page} */
  const page = await new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip"))).json();
  for (const track of page.tracks) track.time = runningSums(track.step, page.tick);
  for (const lane of page.calls) lane.start = runningSums(lane.step, 1);
  return page;
}

/** @param {number[]} steps @param {number} scale */
function runningSums(steps, scale) {
  let sum = 0;
  return steps.map((step) => (sum += step) * scale);
}

/**
 * The first index below `length` for which `holds`, which is false up to some index and true from there.
 * @param {number} length
 * @param {(index: number) => boolean} holds
 */
export function firstWhere(length, holds) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
