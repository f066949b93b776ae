// The ways to divide a profile's samples: by thread, by process, or by the values of any label's key.

import { weightOfCalls } from "viewer/calls.js";
import { chosenLabels, chosenTracks, forEachSample } from "viewer/filter.js";
import { amount, moment } from "viewer/format.js";
import { choose, state } from "viewer/state.js";

/** @import { Filter } from "viewer/filter.js" */
/** @import { Model } from "viewer/model.js" */
/** @import { Process, Track } from "viewer/page.js" */

/**
 * @typedef {object} Group
 * @property {"threads" | "processes" | "labels"} choice
 * @property {string} id What stands for it in that choice.
 * @property {string} name
 * @property {Track[]} tracks
 * @property {number[]} [label] The key and the value that its samples have.
 * @property {Process} [process]
 */

/**
 * @typedef {object} Grouping
 * @property {string} noun
 * @property {Group[]} groups
 * @property {() => {weightOf: (group: Group) => number, total: number}} weigh In the selection, but for its own choice.
 */

/** @param {Model} model @param {string} choice @returns {Grouping} */
export function groupingOf(model, choice) {
  if (choice === "processes") return processGroups(model);
  return /^\d+$/.test(choice) && Number(choice) < model.page.keys.length
    ? labelGroups(model, Number(choice))
    : threadGroups(model);
}

/** The choices of `groupingOf` that tell samples apart, each with its name. @param {Model} model */
export function groupingChoices({ page }) {
  const keys = page.keys.map(({ name }, key) => [String(key), `By ${name}`]);
  return [["", "Threads"], ...(page.processes.length > 1 ? [["processes", "Processes"]] : []), ...keys];
}

/** @param {Model} model @returns {Grouping} */
function threadGroups(model) {
  /** @type {Group[]} */
  const groups = model.page.tracks.map((track) => ({
    choice: "threads",
    id: String(track.thread),
    name: track.name,
    tracks: [track],
  }));
  return { noun: "threads", groups, weigh: () => weighTracks(model) };
}

/** Each process is followed by its descendants. @param {Model} model @returns {Grouping} */
function processGroups(model) {
  const { processes, tracks } = model.page;
  const trackOf = new Map(tracks.map((track) => [track.thread, track]));
  /** @type {Group[]} */
  const groups = processes.map((process, at) => ({
    choice: "processes",
    id: String(at),
    name: `${process.command || "[unnamed]"} (${process.pid})`,
    tracks: process.threads.flatMap((thread) => trackOf.get(thread) ?? []),
    process,
  }));
  return { noun: "processes", groups, weigh: () => weighTracks(model) };
}

/** The heaviest value comes first. @param {Model} model @param {number} key @returns {Grouping} */
export function labelGroups(model, key) {
  const { page } = model;
  const { name, values } = page.keys[key];
  /** @param {Filter} filter */
  function sumsOf(filter) {
    const sums = new Float64Array(values.length);
    forEachSample(page, filter, ({ kind }, at, weight) => (sums[page.kinds[kind[at] ?? 0].values[key] ?? 0] += weight));
    return sums;
  }
  const whole = sumsOf(model.everything);
  const ranked = [...values.keys()].filter((value) => whole[value] > 0).sort((a, b) => whole[b] - whole[a]);
  return {
    noun: "samples",
    groups: ranked.map((value) => ({
      choice: "labels",
      id: `${key}-${value}`,
      name: value > 0 ? values[value] : `[no ${name}]`,
      tracks: page.tracks,
      label: [key, value],
    })),
    weigh() {
      const sums = sumsOf(
        model.filterOf(
          chosenTracks(page),
          chosenLabels(page).filter(([other]) => other !== key),
        ),
      );
      return { weightOf: ({ label = [] }) => sums[label[1]], total: sums.reduce((a, b) => a + b) };
    },
  };
}

/** @param {Model} model */
function weighTracks(model) {
  const { page } = model;
  const isOfAll = model.filter().tracks.length === page.tracks.length;
  const filter = isOfAll ? model.filter() : model.filterOf(page.tracks, chosenLabels(page));
  /** @param {Track} track */
  function weightOfTrack(track) {
    if (isOfAll && page.tracks.length === 1) return model.total;
    const alone = { ...filter, tracks: [track] };
    if (filter.range && page.trace?.complete) return weightOfCalls(model, alone);
    let sum = 0;
    forEachSample(page, alone, (_, __, weight) => (sum += weight));
    return sum;
  }
  const sums = new Map(page.tracks.map((track) => [track, weightOfTrack(track)]));
  const sumOf = (/** @type {Track[]} */ tracks) => tracks.reduce((sum, track) => sum + (sums.get(track) ?? 0), 0);
  return { weightOf: (/** @type {Group} */ { tracks }) => sumOf(tracks), total: sumOf(page.tracks) };
}

/** The chosen ids that are this group's own or its siblings'. @param {Group} group */
export function chosenBeside({ choice, label }) {
  return state[choice].split(",").filter((id) => id !== "" && (!label || id.startsWith(`${label[0]}-`)));
}

/** A click picks one group, or all again. With a modifier it adds or removes one. @param {Group} group @param {MouseEvent} event */
export function pickGroup(group, { shiftKey, ctrlKey, metaKey }) {
  const chosen = chosenBeside(group);
  const others = shiftKey || ctrlKey || metaKey ? chosen.filter((id) => id !== group.id) : [];
  const isDropped = chosen.includes(group.id) && others.length === chosen.length - 1;
  pickAmong(group, isDropped ? others : [...others, group.id]);
}

/** Replaces what is chosen among a group and its siblings. @param {Group} group @param {string[]} ids */
export function pickAmong(group, ids) {
  const beside = chosenBeside(group);
  const elsewhere = state[group.choice].split(",").filter((id) => id !== "" && !beside.includes(id));
  // A thread of another process than the chosen one would leave nothing.
  const cleared = group.label ? {} : { threads: "", processes: "" };
  choose({ ...cleared, [group.choice]: [...elsewhere, ...ids].join(",") });
}

/** When a process lived, and the CPU time that the kernel charged it. @param {Process} process */
export function describeLife({ life, cpu_time, critical }) {
  const facts = [
    life && `${amount(life[1] - life[0], "nanoseconds")} from ${moment(life[0], (life[1] - life[0]) / 100)}`,
    cpu_time !== null && `${amount(cpu_time, "nanoseconds")} of CPU time`,
    critical && "on the chain that set the run's length",
  ];
  return facts.filter(Boolean).join(", ");
}
