// The preflight card: a prior predictive check of the form's spec, with run time estimates.

import { callApi } from "../api.js";
import { createElement, getElement, showToast } from "../dom.js";
import { drawFigure } from "../figure.js";

/** @import {Json} from "./setup.js" */

const POLL_INTERVAL_MS = 150;

const card = getElement("#preflight");
const resultContainer = getElement("#preflight-result");
const cancelButton = getElement("#cancel-preflight");
const outdatedNotice = getElement("#preflight-outdated");
const progressBar = getElement("#preflight-progress", HTMLProgressElement);
let activeJobId = "";

/** @param {number} seconds */
function formatDuration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "days"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [unitSeconds, unit] = units.find(([minSeconds]) => seconds >= minSeconds) ?? units[5];
  return `${Number((seconds / unitSeconds).toPrecision(2))} ${unit}`;
}

/** @param {number | null} seconds */
function formatEstimate(seconds) {
  return seconds === null ? "unknown" : seconds < 1 ? "under 1 s" : `about ${formatDuration(seconds)}`;
}

/** @param {Json} recommendation */
function formatRecommendation({ max_simulations, seconds }) {
  const budget = max_simulations.toLocaleString("en");
  return `This model is slow. The neural scheme is usually more accurate with far fewer simulations: set Scheme to Neural, with ${budget} simulations, which takes ${formatEstimate(seconds)}.`;
}

/** @param {[label: string, value: string][]} metrics */
function createMetricList(metrics) {
  const items = metrics.map(([label, value]) => createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value)));
  return createElement("dl", { class: "metrics" }, ...items);
}

/** @param {string} jobId @param {Json} result */
async function renderResult(jobId, { trials, estimates, warnings, cores, recommendation }) {
  const plots = trials.map(() => createElement("div", { "data-name": "preflight" }));
  resultContainer.replaceChildren(
    ...warnings.map((/** @type {string} */ warning) => createElement("p", { class: "notice warning prose" }, warning)),
    warnings.length ? "" : createElement("p", { class: "notice good" }, "The model runs, and the data is within what the prior produces."),
    ...trials.flatMap((/** @type {Json} */ trial, /** @type {number} */ index) => [
      trials.length > 1 ? createElement("h3", {}, trial.model) : "",
      createMetricList([
        ["Draws from the prior", String(trial.simulations)],
        ["Failed", `${Math.round((100 * trial.failed_simulations) / trial.simulations)}%`],
        ["One simulation", formatDuration(trial.seconds_per_simulation)],
      ]),
      plots[index],
    ]),
    createElement("h3", {}, `Estimated time on ${cores} core${cores > 1 ? "s" : ""}`),
    createMetricList(estimates.map((/** @type {Json} */ { distance, seconds }) => [distance, formatEstimate(seconds)])),
    recommendation ? createElement("p", { class: "notice prose", id: "recommendation" }, formatRecommendation(recommendation)) : "",
  );
  for (const [model, plot] of plots.entries()) {
    await drawFigure(plot, await callApi(`preflight/${jobId}/figure`, { query: { model, width: plot.clientWidth } }));
  }
  card.scrollIntoView({ block: "nearest" });
}

export function markPreflightOutdated() {
  outdatedNotice.hidden = false;
}

/** Removes the result, which says nothing about another model or data set. */
export function clearPreflight() {
  card.hidden = true;
  return cancelPreflight();
}

export async function cancelPreflight() {
  const jobId = activeJobId;
  activeJobId = "";
  if (!jobId) return;
  card.hidden = true;
  await callApi(`jobs/${jobId}/cancel`, { method: "POST" }).catch(showToast);
}

/** Throws if the server rejects `spec`. A model error is shown in the card instead.
 * @param {Json} spec */
export async function startPreflight(spec) {
  await cancelPreflight();
  const job = await callApi("preflight", { body: spec });
  activeJobId = job.id;
  outdatedNotice.hidden = true;
  card.hidden = progressBar.hidden = cancelButton.hidden = false;
  card.scrollIntoView({ block: "nearest" });
  pollJob(job).catch((error) => {
    progressBar.hidden = cancelButton.hidden = true;
    resultContainer.replaceChildren(createElement("p", { class: "notice error prose" }, `${error.message} Press Preflight to try again.`));
  });
}

/** @param {Json} job */
async function pollJob(job) {
  while (!["finished", "failed", "cancelled"].includes(job.status)) {
    const statusText = job.status === "running" ? "Simulating from the prior." : "Waiting for a worker.";
    if (resultContainer.firstChild?.textContent !== statusText) resultContainer.replaceChildren(createElement("p", { class: "muted" }, statusText));
    progressBar.value = job.progress;
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    job = await callApi(`preflight/${job.id}`);
    if (job.id !== activeJobId) return;
  }
  activeJobId = "";
  progressBar.hidden = cancelButton.hidden = true;
  if (job.result) return renderResult(job.id, job.result);
  const [summary, ...details] = (job.error ?? "The preflight was cancelled.").split("\n\n");
  resultContainer.replaceChildren(
    createElement("p", { class: "notice error prose" }, summary),
    details.length ? createElement("pre", { tabindex: 0 }, details.join("\n\n")) : "",
  );
  card.scrollIntoView({ block: "nearest" });
}

cancelButton.addEventListener("click", cancelPreflight);
