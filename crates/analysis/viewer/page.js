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
 * @property {Variant[]} variants With all frames, and then without the native ones if there are others too.
 * @property {boolean} managed Whether the page opens without native frames.
 * @property {number} deviations A change within this many standard deviations is noise.
 * @property {number} start The page's time begins here.
 * @property {number} end It lasts up to here. Both are 0 where samples have no times.
 * @property {number} tick The length of one step of a track's times.
 * @property {Track[]} tracks The busiest comes first.
 * @property {{name: string, values: string[]}[]} keys The labels' keys. Value 0 stands for samples without the key.
 * @property {Kind[]} kinds
 * @property {Process[]} processes Each is followed by its descendants.
 * @property {Trace | null} trace
 * @property {Listing[]} listings
 * @property {Record<number, Source> | null} sources By file, or null where source text was not asked for.
 */

/**
 * @typedef {object} Summary
 * @property {string} measure What the weights are, such as "CPU time".
 * @property {{text: string, warning: boolean}[]} headline
 * @property {Finding[]} findings The most important comes first.
 * @property {[string, string][]} facts
 * @property {{text: string, warning: boolean}[]} notes
 */

/** @typedef {{text: string, command: string, function: number | null}} Finding Names in `text` are between backquotes. */

/**
 * @typedef {object} Func
 * @property {string} name
 * @property {string} library
 * @property {string} language
 * @property {"code" | "root" | "cut" | "omitted"} kind
 * @property {string} scope Without parameters and type arguments, its name is `scope`, `owner` and `base`.
 * @property {string} owner
 * @property {string} base
 * @property {string} mark What tells it from other functions with the same parts.
 */

/**
 * @typedef {object} Variant
 * @property {number[] | null} totals Each function's total, if nodes were dropped.
 * @property {[Side, Side] | null} sides In a comparison, the earlier profile and the later one.
 */

/** @typedef {{first: number, weights: number[], variances: number[], totals: number[] | null}} Side From node `first` on. */

/** @typedef {{blocked: boolean, gc: boolean, wait: string | null, values: number[]}} Kind An activity, and a value for each key. */

/**
 * @typedef {object} Process
 * @property {number} pid
 * @property {string} command
 * @property {number} depth
 * @property {[number, number] | null} life
 * @property {number | null} cpu_time
 * @property {boolean} critical Whether it is on the chain of processes that set the run's length.
 * @property {number[]} threads
 */

/**
 * One thread's samples as columns, in order of time. A column that would say nothing is empty.
 * @typedef {object} Track
 * @property {number} thread
 * @property {string} name
 * @property {number[]} step Ticks since the previous sample.
 * @property {Float64Array} time The start of the sample's tick.
 * @property {number[]} offset A sample with a span starts this long after its `time`.
 * @property {number[]} span Its weight is spread evenly over this long. 0 for one that lies within its tick.
 * @property {Float64Array} reach The latest time that a sample up to this one covers.
 * @property {number[][]} nodes For each variant.
 * @property {number[]} weight
 * @property {number[]} count Calls or allocations.
 * @property {number[]} kind
 * @property {number[]} life One more than the ticks until the allocation was freed, or 0 if it never was.
 * @property {number | null} released When its process's memory went, if others allocated after that.
 * @property {number[]} instruction Counted from 1 through all listings, or 0.
 */

/**
 * @typedef {object} Trace
 * @property {Lane[]} lanes
 * @property {boolean} complete Whether the calls add up to the samples.
 * @property {boolean} withheld Whether calls have arguments or results that the page lacks.
 * @property {number[][]} durations A thread, a function, and the count, sum, least and greatest of its calls.
 */

/**
 * One thread's calls as columns, in order of their starts.
 * @typedef {object} Lane
 * @property {number} thread
 * @property {number[]} step Nanoseconds since the previous call began.
 * @property {Float64Array} start
 * @property {number[]} duration
 * @property {number[]} depth
 * @property {number[]} function
 * @property {number[]} flags The bits of `CALL`.
 * @property {number[]} node In a complete trace, the node of each call's path.
 * @property {number[]} own In any other, each call's time without its callees.
 * @property {Record<number, [string, string] | undefined>} values Arguments and results.
 */

/** @typedef {{function: number, kind: string, instructions: Instruction[]}} Listing `kind` is a library or a compiler. */

/**
 * @typedef {object} Instruction
 * @property {number} number As a track has it, or 0 if it has no samples.
 * @property {string} address
 * @property {string} text
 * @property {[number, number, number][]} places The function, file and line of each, innermost first.
 */

/** @typedef {{lines?: string[], problem?: string}} Source */

export const CALL = { resumed: 1, clipped: 2, unwound: 4, suspended: 8 };

/** @returns {Promise<Page>} */
export async function readPage() {
  const packed = atob(document.getElementById("profile")?.textContent ?? "");
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < packed.length; at++) bytes[at] = packed.charCodeAt(at);
  /** @type {Page} */
  const page = await new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip"))).json();
  for (const track of page.tracks) {
    track.time = runningSums(track.step, page.tick);
    track.reach = track.span.length > 0 ? reaches(track) : track.time;
  }
  for (const lane of page.trace?.lanes ?? []) lane.start = runningSums(lane.step, 1);
  return page;
}

/** @param {number[]} steps @param {number} scale */
function runningSums(steps, scale) {
  const sums = new Float64Array(steps.length);
  for (let at = 0, sum = 0; at < steps.length; at++) sums[at] = (sum += steps[at]) * scale;
  return sums;
}

/** @param {Track} track */
function reaches({ time, offset, span }) {
  let latest = 0;
  return time.map((start, at) => (latest = Math.max(latest, start + (offset[at] ?? 0) + span[at])));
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
