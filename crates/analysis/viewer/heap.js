// Live memory over time, from when sampled allocations were made and freed.

import { forEachSample, goneAt } from "viewer/filter.js";

/** @import { Model } from "viewer/model.js" */
/** @import { Track } from "viewer/page.js" */
/** @import { Range } from "viewer/range.js" */

/** Each moment at which the allocations that these threads made in a range change, with the bytes then live. @param {Model} model @param {Track[]} tracks @param {Range | null} range */
export function liveLevels({ page, everything }, tracks, range) {
  /** @type {Map<number, number>} */
  const changes = new Map();
  forEachSample(page, { ...everything, tracks, range }, (track, at, bytes) => {
    const freed = goneAt(page, track, at);
    changes.set(track.time[at], (changes.get(track.time[at]) ?? 0) + bytes);
    if (freed < Infinity) changes.set(freed, (changes.get(freed) ?? 0) - bytes);
  });
  const times = Float64Array.from(changes.keys()).sort();
  let live = 0;
  return { times, bytes: times.map((time) => (live += changes.get(time) ?? 0)) };
}

/** The first moment at which the most was live. @param {ReturnType<typeof liveLevels>} levels */
export function peakOf({ times, bytes }) {
  const at = bytes.reduce((best, level, at) => (level > bytes[best] ? at : best), 0);
  return { time: times[at] ?? 0, bytes: bytes[at] ?? 0 };
}
