// Entry point of the run page.

import "./actions.js";
import { buildUrl } from "./api.js";
import { bindCoveragePanel, getFinishedCheckId } from "./coverage.js";
import { getElement, localizeTimes, showToast } from "./dom.js";
import { hasEnded, subscribeToRuns } from "./events.js";
import { PanelRefresher } from "./panel_refresher.js";
import { bindTabTitle } from "./tab_title.js";
import { bindAxisSelects, bindViewControls, getViewOption, setViewOptions } from "./view_options.js";

const runId = getElement("[data-runs]").dataset.runs ?? "";
const slider = getElement("#generation", HTMLInputElement);
const adjustmentSection = getElement("#adjustment");
const adjustmentPanel = getElement("[data-panel]", HTMLElement, adjustmentSection);
/** @type {import("./events.js").Generation[]} */
let generations = [];
let isActive = false;
let adjustmentTimerId = 0;

// The adjusted posterior is requested only after its job has finished, so that the raw posterior
// never waits for a worker.
function shouldShowAdjusted() {
  const adjustedGeneration = adjustmentPanel.querySelector("[data-adjusted]")?.getAttribute("data-adjusted");
  return getViewOption("show") !== "raw" && adjustedGeneration === String(getSelectedGeneration()?.t) && !adjustmentSection.hidden;
}

const refresher = new PanelRefresher((name) => {
  if (name === "adjusted") return shouldShowAdjusted() ? "1" : getViewOption("show") === "raw" ? "0" : "";
  return name === "check" ? getFinishedCheckId() : getViewOption(name);
});

function getSelectedGeneration() {
  return generations.find(({ t }) => String(t) === getViewOption("t")) ?? generations.at(-1);
}

/** Loads the adjustment, which is a worker job, once the generation is unchanged for `delayMs`.
 * @param {number} delayMs */
function debounceAdjustment(delayMs) {
  adjustmentSection.hidden = true;
  clearTimeout(adjustmentTimerId);
  adjustmentTimerId = setTimeout(() => {
    adjustmentSection.hidden = !generations.length;
    refresher.refreshSlots();
  }, delayMs);
}

function renderSlider() {
  const generation = getSelectedGeneration();
  slider.max = String(Math.max(generations.length - 1, 0));
  slider.value = String(generation ? generations.indexOf(generation) : 0);
  slider.disabled = generations.length < 2;
  const suffix = generation === generations.at(-1) ? (isActive ? " (latest)" : " (last)") : "";
  slider.ariaValueText = generation ? `${generation.t}${suffix}` : "none yet";
  getElement("#generation-label").textContent = slider.ariaValueText;
}

// At its maximum the slider clears `t`, which selects the latest generation.
slider.addEventListener("input", () => {
  debounceAdjustment(400);
  setViewOptions({ t: slider.value === slider.max ? "" : String(generations[slider.valueAsNumber].t) });
  renderSlider();
});

subscribeToRuns([runId], ([run]) => {
  const [previousGeneration, wasActive] = [JSON.stringify(getSelectedGeneration()), isActive];
  generations = run.generations;
  isActive = !hasEnded(run);
  if (JSON.stringify(getSelectedGeneration()) !== previousGeneration || isActive !== wasActive) debounceAdjustment(isActive ? 3000 : 0);
  renderSlider();
  getElement("#results").hidden = !generations.length;
  getElement("#failures").hidden = !Object.keys(run.failure_counts).length;
  refresher.updateRuns([run]);
});

adjustmentPanel.addEventListener("loaded", () => {
  getElement("#posteriors").hidden = !adjustmentPanel.querySelector("[data-adjusted]");
});
document.addEventListener("deleted", () => location.assign(buildUrl("")));
document.addEventListener("click", ({ target }) => {
  const copyButton = target instanceof Element && target.closest("[data-copy]");
  const codeBlock = copyButton && copyButton.closest(".copyable")?.querySelector("pre, [data-copy-source]");
  if (!codeBlock) return;
  getSelection()?.selectAllChildren(codeBlock);
  // The Clipboard API requires a secure context: localhost or HTTPS.
  if (!isSecureContext) return showToast("Selected. Press Ctrl+C or ⌘C to copy.");
  navigator.clipboard.writeText(codeBlock.textContent ?? "").then(() => showToast("Copied."), showToast);
});
document.addEventListener("resultschange", () => refresher.reloadAllSlots());
document.addEventListener("scenarioschange", () => {
  for (const name of ["scenarios", "predictions"]) refresher.reloadSlot(getElement(`[data-name=${name}]`));
});
document.querySelector("[data-name=scenarios]")?.addEventListener("loaded", () => {
  getElement("#prediction-result").hidden = !document.querySelector("[data-scenarios]");
});
bindTabTitle(getElement("[data-name=status]"), "");
bindViewControls();
bindAxisSelects();
localizeTimes(document);
bindCoveragePanel(runId, refresher);
