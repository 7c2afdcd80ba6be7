// Entry point of the launch form: populates its sections from a spec, and reads a spec from them.

import { ApiError, buildUrl, callApi } from "../api.js";
import { createElement, getElement, runWithBusyState, setNotice, showToast } from "../dom.js";
import { CandidateSelector, formatModelLabel } from "./candidate.js";
import { DatasetSelector } from "./data.js";
import { DistanceList } from "./distances.js";
import { DraftWriter, findDraft, restoreStaticInputs } from "./draft.js";
import { getEditorState, restoreUnsavedFiles } from "./editor.js";
import { showFormError } from "./errors.js";
import { clearPreflight, markPreflightOutdated, startPreflight } from "./preflight.js";
import { createRowStates } from "./priors.js";
import { ScriptCard } from "./script.js";
import { SettingsCard } from "./settings.js";
import { findGalleryModel, formSetup } from "./setup.js";
import { launchSpec } from "./submit.js";
import { enqueueTask, waitForPendingTasks } from "./task_queue.js";

/** @import {Json} from "./setup.js" */

const EXAMPLE_SPEC = formSetup.gallery.bivariate_normal.comparison;

const form = getElement("#launch");
const submitButton = getElement("#submit");
const samplingSection = getElement("#sampling");
const nameInput = getElement("#name", HTMLInputElement);
/** @type {CandidateSelector[]} */
let candidates = [];
/** @type {DraftWriter | undefined} */
let draftWriter;

const datasetSelector = new DatasetSelector((previousId) => {
  // A gallery model's true values apply only to its example data set.
  const trueValues = findGalleryModel(datasetSelector.dataset?.id ?? "")?.comparison.true_values;
  if (trueValues || findGalleryModel(previousId ?? "")) {
    for (const { priorList } of candidates) priorList.setTrueValues(trueValues ?? {});
  }
  distanceList.refreshRows();
  clearStaleResults();
});
const distanceList = new DistanceList(() => ({ dataset: datasetSelector.dataset, model: candidates[0].model }), renderRunCountAndBudget);
const settingsCard = new SettingsCard(distanceList, () => scriptCard.isActive);

const scriptCard = new ScriptCard({
  setFields(fields) {
    const [{ priorList }] = candidates;
    priorList.setRows(createRowStates(fields.priors, fields.true_values ?? {}));
    settingsCard.setValue(fields);
    updateSectionVisibility();
  },
  getFields() {
    const { priors, trueValues } = candidates[0].priorList.getValue();
    return { priors, true_values: trueValues, ...settingsCard.getValue() };
  },
});

/** Clears the error and the preflight of another model or data set. */
function clearStaleResults() {
  showFormError();
  void clearPreflight();
}

function flagUnusedPriors() {
  // A noise model names its parameters in string values.
  const noiseText = JSON.stringify(distanceList.getValue().map(({ noise }) => noise));
  const noiseNames = [...noiseText.matchAll(/:("(?:[^"\\]|\\.)*")/g)].map(([, text]) => JSON.parse(text));
  for (const { model, priorList } of candidates) priorList.flagUnusedRows(model, noiseNames);
}

/** Hides the sections that cannot override the script's displayed analysis. */
function updateSectionVisibility() {
  const analysis = scriptCard.displayedAnalysis;
  const hasReadOnlyPriors = analysis && !(analysis.priors.length === 1 && Object.keys(analysis.priors[0]).length);
  getElement("#priors-card").hidden = Boolean(hasReadOnlyPriors);
  getElement("#distances-card").hidden = Boolean(analysis?.stock_reasons.length);
  getElement("#add-candidate").hidden = scriptCard.isActive;
  getElement("#script-data").hidden = !scriptCard.isActive;
  scriptCard.renderOverrides();
}

/** Shows the run count on the submit button, and the default simulation budget as a placeholder. */
function renderRunCountAndBudget() {
  const { replicates, population_size, scheme, stop } = settingsCard.getValue();
  const runCount = (datasetSelector.otherDatasets.length + 1) * (scriptCard.selectedAnalyses.length || 1) * distanceList.getValue().length * (Number(replicates) || 1);
  submitButton.textContent = datasetSelector.getState().splitBy ? "Launch the runs" : runCount > 1 ? `Launch ${runCount} runs` : "Launch";
  getElement("#neural-hint").hidden = scheme !== "neural";
  getElement("#add-distance").hidden = scheme === "neural";
  const hasNoise = distanceList.getValue()[0]?.kind === "likelihood";
  const defaultBudget = hasNoise ? formSetup.importanceBudget : scheme === "neural" ? formSetup.neuralBudget : formSetup.simulationsPerParticle * (Number(population_size) || 0);
  samplingSection.querySelector("[data-key=max_simulations]")?.setAttribute("placeholder", stop ? "" : String(defaultBudget));
}

function renderCandidates() {
  const isModelChoice = candidates.length > 1;
  clearStaleResults();
  getElement("#models").replaceChildren(...candidates.map(({ element }) => element));
  getElement("#priors").replaceChildren(...candidates.map(({ priorList }) => priorList.element));
  for (const [index, { model, priorList, removeButton, sourceDetails }] of candidates.entries()) {
    removeButton.hidden = priorList.heading.hidden = priorList.probabilityField.hidden = !isModelChoice;
    sourceDetails.open = !isModelChoice;
    priorList.heading.textContent = formatModelLabel(model);
    priorList.element.dataset.key = isModelChoice ? `candidates.${index}.priors` : "priors";
  }
  flagUnusedPriors();
}

/** @param {Json} candidateSpec @param {Json} trueValues @param {boolean} isTyped Whether the priors are the user's. */
async function createCandidate({ model, priors, prior_probability }, trueValues, isTyped) {
  const candidate = new CandidateSelector(handleModelChange, (removedCandidate) => {
    candidates = candidates.filter((other) => other !== removedCandidate);
    renderCandidates();
  });
  await candidate.loadModel(model);
  candidate.priorList.setRows(createRowStates(priors ?? candidate.model.priors, trueValues, isTyped));
  candidate.priorList.probabilityInput.value = prior_probability ?? "";
  candidate.priorList.addMissingRows(priors ? {} : candidate.model);
  return candidate;
}

/** Appends a copy of the first candidate. */
async function addCandidate() {
  const [{ model, priorList }] = candidates;
  const candidate = await createCandidate({ model: model.id, priors: priorList.getValue().priors }, {}, !findGalleryModel(model.id));
  candidates.push(candidate);
  if (!settingsCard.getTypedFields().distances && distanceList.getValue()[0].kind === "learned") distanceList.setValue([getDefaultDistance(model)]);
  renderCandidates();
}

/** Selects the distance from the functions that the model file defines.
 * @param {Json} model */
function getDefaultDistance({ defines, kind }) {
  if (kind === "petab") return { kind: "likelihood" };
  return { kind: defines.includes("distance") ? "custom" : defines.includes("summary") ? "summary" : candidates.length > 1 ? "euclidean" : "learned" };
}

/** @param {Json} model */
function getDefaultSettings(model) {
  return { distance: getDefaultDistance(model), population_size: model.kind === "petab" ? formSetup.importancePopulation : undefined };
}

/** Replaces the previous model's defaults with the new model's, and preserves the user's input.
 * @param {CandidateSelector} candidate @param {Json} previousModel @param {boolean} isNewVersion */
async function handleModelChange(candidate, previousModel, isNewVersion) {
  const { model, priorList, priorMemory } = candidate;
  const gallerySpec = findGalleryModel(model.id)?.comparison;
  const [isOnlyCandidate, isPetab, wasScript] = [candidates.length === 1, model.kind === "petab", scriptCard.isActive];
  if (!wasScript) {
    priorMemory.storeRows(previousModel, priorList.getRows());
    settingsCard.history = { typed: settingsCard.getTypedFields(), shown: settingsCard.getValue() };
  }
  if (isOnlyCandidate && model.is_script && !wasScript) await datasetSelector.loadDataset(null);
  if (isOnlyCandidate) await scriptCard.loadAnalyses(model);
  updateSectionVisibility();
  if (scriptCard.isActive) return renderCandidates();
  if (isNewVersion && !wasScript) {
    // An edited gallery model's priors become the user's own.
    if (findGalleryModel(previousModel.id)) priorList.setRows(priorList.getRows().map((row) => ({ ...row, isTyped: true })));
  } else {
    const hasUserDataset = datasetSelector.dataset && !findGalleryModel(datasetSelector.dataset.id);
    const hasExampleData = !hasUserDataset && (gallerySpec || findGalleryModel(previousModel.id));
    const shouldResetDataset = isOnlyCandidate && (isPetab || hasExampleData);
    if (shouldResetDataset) await datasetSelector.loadDataset(gallerySpec ? model.id : null);
    const defaultRows = createRowStates(gallerySpec?.priors ?? model.priors, gallerySpec?.true_values ?? {});
    priorList.setRows(priorMemory.findRows(model, defaultRows, previousModel));
    if (gallerySpec && !shouldResetDataset) priorList.setTrueValues({});
    const { distances, ...typedSampling } = settingsCard.history.typed;
    if (isOnlyCandidate) settingsCard.applyDefaults(gallerySpec ?? getDefaultSettings(model), isPetab ? typedSampling : settingsCard.history.typed);
  }
  priorList.addMissingRows(model);
  renderCandidates();
  distanceList.refreshRows();
}

/** @param {Json} spec @param {boolean} isTyped Whether its values are the user's, or else defaults. */
async function populateForm(spec, isTyped) {
  const isAnalysis = spec.analysis != null;
  const candidateSpecs = /** @type {Json[]} */ (spec.candidates?.slice(0, isAnalysis ? 1 : undefined) ?? [spec]);
  const candidatesPromise = Promise.all(candidateSpecs.map((candidateSpec) => createCandidate(candidateSpec, spec.true_values ?? {}, isTyped)));
  [candidates] = await Promise.all([candidatesPromise, datasetSelector.loadDataset(spec.dataset ?? null)]);
  renderCandidates();
  settingsCard.applyDefaults({ ...getDefaultSettings(candidates[0].model), ...spec }, {});
  if (isTyped && !isAnalysis) settingsCard.history.typed = settingsCard.getValue();
  if (candidates.length === 1) await scriptCard.loadAnalyses(candidates[0].model, spec);
  updateSectionVisibility();
  flagUnusedPriors();
}

/** Returns everything that the form shows, even if it is not yet a valid spec. */
function readFormState() {
  return {
    candidates: candidates.map(({ model, priorList, priorMemory, editedAtMs }) => {
      return { model: model.id, rows: priorList.getRows(), probability: priorList.probabilityInput.value, memory: priorMemory.state, editedAtMs };
    }),
    data: datasetSelector.getState(),
    settings: settingsCard.getValue(),
    settingsHistory: settingsCard.history,
    analyses: scriptCard.selectedAnalyses.map(({ index }) => index),
    editor: getEditorState(),
  };
}

/** Restores a result of readFormState. A deleted model or data set is replaced, with a warning.
 * @param {Json} draft */
async function restoreFormState(draft) {
  /** @template T @param {Promise<T>} promise @param {string} message @param {() => Promise<T>} fallback */
  const replaceIfDeleted = (promise, message, fallback) =>
    promise.catch((error) => (error instanceof ApiError && error.status === 404 ? (setNotice(getElement("#load-error"), message), fallback()) : Promise.reject(error)));
  const states = /** @type {Json[]} */ (draft.candidates);
  const createFrom = (/** @type {string} */ model) => createCandidate({ model, priors: {} }, {}, false);
  [candidates] = await Promise.all([
    Promise.all(states.map(({ model }) => replaceIfDeleted(createFrom(model), "The model has been deleted. Choose another.", () => createFrom(EXAMPLE_SPEC.model)))),
    replaceIfDeleted(datasetSelector.restoreState(draft.data), "The data set has been deleted. Choose another.", () => datasetSelector.loadDataset(null)),
  ]);
  settingsCard.setValue(draft.settings);
  if (candidates.length === 1) await scriptCard.loadAnalyses(candidates[0].model);
  scriptCard.selectAnalyses(draft.analyses);
  settingsCard.setValue(draft.settings);
  settingsCard.history = draft.settingsHistory;
  for (const [index, { rows, probability, memory }] of states.entries()) {
    const { priorList, priorMemory } = candidates[index];
    priorList.setRows(rows);
    [priorList.probabilityInput.value, priorMemory.state] = [probability, memory];
  }
  renderCandidates();
  updateSectionVisibility();
  restoreStaticInputs(draft);
  getElement("#paste").hidden = !draft.inputs.pasted;
  getElement("#show-paste").ariaExpanded = String(Boolean(draft.inputs.pasted));
  restoreUnsavedFiles(draft.editor);
  const editTimes = states.map(({ editedAtMs }) => editedAtMs);
  if (draft.editor.openedFile) candidates[editTimes.indexOf(Math.max(...editTimes))].openFile(draft.editor.openedFile);
  getElement("#draft-notice").hidden = false;
}

async function readSpec() {
  await waitForPendingTasks();
  const commonFields = { name: nameInput.value.trim() || undefined, ...(await datasetSelector.readSpec()) };
  if (scriptCard.isActive) return { ...commonFields, model: candidates[0].model.id, ...scriptCard.readSpec() };
  const priorValues = candidates.map(({ priorList }) => priorList.getValue());
  const candidateSpecs = candidates.map(({ model }, index) => ({
    model: model.id,
    priors: priorValues[index].priors,
    prior_probability: candidates.length > 1 ? priorValues[index].priorProbability : undefined,
  }));
  if (!datasetSelector.dataset && findGalleryModel(candidateSpecs[0].model)) throw new Error("Data: choose a data set.");
  return {
    ...commonFields,
    ...(candidateSpecs.length > 1 ? { candidates: candidateSpecs } : candidateSpecs[0]),
    true_values: Object.assign({}, ...priorValues.map(({ trueValues }) => trueValues)),
    ...settingsCard.getValue(),
  };
}

/** @param {HTMLElement} button @param {(spec: Json) => Promise<void>} submitSpec */
function bindSubmitButton(button, submitSpec) {
  const submitForm = async () => showFormError(await readSpec().then(submitSpec).catch((error) => error));
  button.addEventListener("click", () => runWithBusyState(button, submitForm));
}

/** Returns whether the server generated the name of `run` from its model and distance. @param {Json} run */
const hasGeneratedName = (run) => !run.spec.name && run.name.startsWith(`${run.model_names.join(" or ")}: `);

/** Populates the form from its draft, the run in ?from=, the model in ?model=, or else the example. */
async function loadInitialState() {
  const query = new URLSearchParams(location.search);
  const [sourceRunId, model, draft] = [query.get("from"), query.get("model") ?? EXAMPLE_SPEC.model, findDraft()];
  const runPath = `runs/${encodeURIComponent(sourceRunId ?? "")}`;
  const run = sourceRunId && (await callApi(runPath).catch((error) => (draft ? null : Promise.reject(error))));
  if (run) getElement("#origin").replaceChildren("A copy of ", createElement("a", { href: buildUrl(`runs/${run.id}`) }, run.name), ", with its seed.");
  if (draft) return restoreFormState(draft);
  if (run) {
    await populateForm(await callApi(`${runPath}/copy`, { method: "POST" }), true);
    nameInput.value = hasGeneratedName(run) ? "" : run.name;
  } else {
    const galleryModel = findGalleryModel(model);
    await populateForm(galleryModel ? { ...galleryModel.comparison, dataset: model } : { model }, false);
  }
}

bindSubmitButton(submitButton, (spec) => launchSpec(spec, () => draftWriter?.markLaunched()));
bindSubmitButton(getElement("#start-preflight"), startPreflight);
form.addEventListener("input", ({ target }) => {
  if (target !== nameInput) markPreflightOutdated();
  if (target instanceof Element && target.ariaInvalid && form.querySelectorAll("[aria-invalid]").length === 1) showFormError();
  renderRunCountAndBudget();
});
for (const eventType of ["input", "click"]) form.addEventListener(eventType, () => (scriptCard.renderOverrides(), flagUnusedPriors()));
samplingSection.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.value === "neural") settingsCard.selectNeuralScheme(candidates[0].model);
});
const [exampleButton, addCandidateButton] = [getElement("#example"), getElement("#add-candidate")];
exampleButton.addEventListener("click", () => runWithBusyState(exampleButton, () => launchSpec(EXAMPLE_SPEC)));
addCandidateButton.addEventListener("click", () => runWithBusyState(addCandidateButton, () => enqueueTask(addCandidate)));

try {
  await loadInitialState().catch((error) => {
    if (error instanceof ApiError && (error.status === 0 || error.status >= 500)) throw error;
    showToast(error);
    return populateForm({ ...EXAMPLE_SPEC, dataset: EXAMPLE_SPEC.model }, false);
  });
  draftWriter = new DraftWriter(readFormState);
  form.inert = false;
} catch (error) {
  // The form stays inert, so that a partly loaded one does not replace the draft.
  setNotice(getElement("#load-error"), `${Object(error).message} Reload the page when it is back; what you typed is kept.`);
}
