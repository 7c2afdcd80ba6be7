// Submits a spec once, whatever the clicks and lost responses.

import { buildUrl, callApi } from "../api.js";
import { cancelPreflight } from "./preflight.js";

/** @import {Json} from "./setup.js" */

const createKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Sent with each attempt, so that a retry of the same spec returns the first attempt's run. */
let idempotencyKey = createKey();
let isLaunching = false;

// Back may restore the page from memory.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) [idempotencyKey, isLaunching] = [createKey(), false];
});

/** Submits `spec` as a run or a comparison, and navigates to its page.
 * @param {Json} spec @param {() => void} [onLaunch] */
export async function launchSpec(spec, onLaunch) {
  if (isLaunching) return;
  const { distances = [], analyses = [], replicates = 1, ...commonFields } = spec;
  const isComparison = distances.length > 1 || analyses.length > 1 || replicates !== 1 || spec.datasets || spec.split_by;
  const [path, body] = isComparison ? ["comparisons", spec] : ["runs", { ...commonFields, distance: distances[0], analysis: analyses[0] }];
  isLaunching = true;
  try {
    const { id } = await callApi(path, { body, headers: { "Idempotency-Key": idempotencyKey } });
    onLaunch?.();
    await cancelPreflight();
    location.assign(buildUrl(`${path}/${id}`));
    // If the navigation is stopped, another click opens the same run.
    setTimeout(() => (isLaunching = false), 5000);
  } catch (error) {
    isLaunching = false;
    throw error;
  }
}
