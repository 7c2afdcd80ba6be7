// The card that lists a pyABC script's analyses, and the fields that the user has overridden.

import { callApi } from "../api.js";
import { createElement, getElement, setNotice } from "../dom.js";

/** @import {Json} from "./setup.js" */

/** @param {unknown} value @returns {value is Json} */
function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Returns the parts of `current` that differ from `original`; null marks a removed key.
 * @param {any} original @param {any} current @returns {any} */
function findChanges(original, current) {
  if (JSON.stringify(original) === JSON.stringify(current)) return undefined;
  if (!isObject(original) || !isObject(current) || original.kind !== current.kind) return current ?? null;
  const keys = new Set([...Object.keys(original), ...Object.keys(current)]);
  const changes = [...keys].map((key) => [key, findChanges(original[key], current[key])]);
  const changedEntries = changes.filter(([, change]) => change !== undefined);
  return changedEntries.length ? Object.fromEntries(changedEntries) : undefined;
}

/** Applies a result of findChanges to `original`.
 * @param {any} original @param {any} changes @returns {any} */
function applyChanges(original, changes) {
  if (changes === undefined) return original;
  if (!isObject(original) || !isObject(changes) || "kind" in changes) return changes;
  const applied = Object.entries(changes).map(([key, change]) => [key, applyChanges(original[key], change)]);
  return { ...original, ...Object.fromEntries(applied) };
}

/** @param {any} value @returns {string} */
function formatValue(value) {
  if (Array.isArray(value)) return value.map(formatValue).join(", ");
  if (!isObject(value)) return String(value ?? "none");
  const { kind, ...fields } = value;
  const settings = Object.entries(fields).filter(([, setting]) => setting !== null);
  const text = settings.map(([key, setting]) => `${key} ${formatValue(setting)}`).join(", ");
  return kind ? `${kind}(${text})` : text || "none";
}

/** Lists each changed field as "path (script: value)".
 * @param {any} original @param {any} changes @param {string} [path] @returns {string[]} */
function formatChanges(original, changes, path = "") {
  if (!isObject(original) || !isObject(changes) || "kind" in changes) return [`${path} (script: ${formatValue(original)})`];
  return Object.entries(changes).flatMap(([key, change]) => formatChanges(original[key], change, path ? `${path}.${key}` : key));
}

/** Returns the form's field values for `analysis`.
 * @param {Json} analysis */
function getAnalysisFields({ priors, distance, epsilon, population_size, stop, true_values, stock_reasons }) {
  const scheme = stock_reasons.length ? "pyabc" : distance.kind === "likelihood" ? "importance" : "classic";
  return { priors: priors.length === 1 ? priors[0] : {}, distances: [distance], epsilon, population_size, stop, true_values, scheme };
}

export class ScriptCard {
  /** @type {Json[]} */
  #analyses = [];
  /** @type {HTMLInputElement[]} */
  #checkboxes = [];
  /** The form's field values for the displayed analysis, without overrides. @type {Json} */
  #baselineFields = {};
  #card = getElement("#script");
  #overridesNotice = getElement("#script-overrides");
  #form;

  /** @param {{setFields: (fields: Json) => void, getFields: () => Json}} form */
  constructor(form) {
    this.#form = form;
    getElement("#script-reset").addEventListener("click", () => this.#populateForm({}));
  }

  get isActive() {
    return this.#analyses.length > 0;
  }

  get selectedAnalyses() {
    return this.#analyses.filter((_, index) => this.#checkboxes[index].checked);
  }

  /** The first selected analysis, whose values the form shows. @returns {Json | undefined} */
  get displayedAnalysis() {
    return this.selectedAnalyses[0] ?? this.#analyses[0];
  }

  /** Fetches and lists the analyses of `model`, preserving overrides. `spec` is a copied run's spec.
   * @param {Json} model @param {Json} [spec] */
  async loadAnalyses(model, spec) {
    const changes = this.#findOverrides();
    const selectedNames = this.selectedAnalyses.length < this.#analyses.length ? this.selectedAnalyses.map(({ name }) => name) : [];
    this.#analyses = [];
    getElement("#script-analyses").replaceChildren();
    setNotice(getElement("#script-error"));
    this.#card.hidden = !model.is_script;
    this.#overridesNotice.hidden = getElement("#script-warnings").hidden = true;
    if (!model.is_script) return;
    getElement("#script-status").textContent = "A worker is executing the script to find its analyses…";
    const capture = await callApi(`models/${encodeURIComponent(model.id)}/analyses`).catch((error) => setNotice(getElement("#script-error"), error));
    getElement("#script-status").textContent = capture?.analyses.length > 1 ? "Several make a comparison. The fields below show the first that is selected." : "";
    if (!capture) return;
    this.#analyses = capture.analyses;
    this.#card.hidden = !this.isActive;
    setNotice(getElement("#script-warnings"), capture.warnings.join("\n"));
    const keepsSelection = this.#analyses.some(({ name }) => selectedNames.includes(name));
    this.#checkboxes = this.#analyses.map(({ index, name }) => {
      const checked = spec?.analysis != null ? index === spec.analysis : !keepsSelection || selectedNames.includes(name);
      return createElement("input", { type: "checkbox", checked, onchange: () => this.#populateForm(this.#findOverrides()) });
    });
    getElement("#script-analyses").replaceChildren(...this.#analyses.map((analysis, index) => this.#renderAnalysis(analysis, this.#checkboxes[index])));
    if (!this.isActive) return;
    this.#populateForm(changes);
    if (spec?.analysis != null) this.#form.setFields({ ...spec, priors: spec.priors ?? {}, distances: [spec.distance] });
  }

  /** Selects the analyses with these indices, without overrides. @param {number[]} indices */
  selectAnalyses(indices) {
    this.#analyses.forEach(({ index }, position) => (this.#checkboxes[position].checked = indices.includes(index)));
    if (this.isActive) this.#populateForm({});
  }

  /** @param {Json} analysis @param {HTMLInputElement} checkbox */
  #renderAnalysis({ name, line, priors, model_names, population_size, stop, stock_reasons }, checkbox) {
    const engineNote = stock_reasons.length ? `Runs on stock pyABC, because of ${stock_reasons.join(" and ")}.` : "Runs on the fast engine.";
    const modelPriors = priors.length > 1 ? priors.map((/** @type {Json} */ priors, /** @type {number} */ index) => `${model_names[index]}: ${formatValue(priors)}.`) : [];
    const sentences = [`Line ${line}: ${population_size} particles. Stop rules: ${formatValue(stop).replaceAll("_", " ")}.`, ...modelPriors, engineNote];
    return createElement("div", {}, createElement("label", { class: "check" }, checkbox, createElement("strong", {}, name)), createElement("p", { class: "hint" }, sentences.join(" ")));
  }

  /** @param {Json} changes */
  #populateForm(changes) {
    const analysisFields = getAnalysisFields(this.displayedAnalysis ?? {});
    this.#form.setFields(analysisFields);
    this.#baselineFields = this.#form.getFields();
    const priorChanges = Object.entries(changes.priors ?? {}).filter(([name, change]) => change && name in analysisFields.priors);
    const applicableChanges = { ...changes, priors: Object.fromEntries(priorChanges) };
    if (Object.keys(changes).length) this.#form.setFields(applyChanges(this.#baselineFields, applicableChanges));
    this.renderOverrides();
  }

  /** @returns {Json} */
  #findOverrides() {
    try {
      return (this.isActive && findChanges(this.#baselineFields, this.#form.getFields())) || {};
    } catch {
      return {}; // A prior's name is empty or duplicated. Submitting the form shows that error.
    }
  }

  renderOverrides() {
    const { seed, replicates, ...changes } = this.#findOverrides();
    this.#overridesNotice.hidden = !Object.keys(changes).length;
    getElement("#script-overridden").textContent = `Overridden: ${formatChanges(this.#baselineFields, changes).join("; ")}.`;
  }

  /** Returns only the overridden fields, so that each analysis keeps its other values. */
  readSpec() {
    if (!this.selectedAnalyses.length) throw new Error("Select at least one analysis.");
    const current = this.#form.getFields();
    const changes = findChanges(this.#baselineFields, current) ?? {};
    const spec = Object.fromEntries(Object.keys(changes).map((key) => [key, current[key]]));
    if (changes.priors) spec.priors = Object.fromEntries(Object.keys(changes.priors).map((name) => [name, current.priors[name]]));
    return { ...spec, analyses: this.selectedAnalyses.map(({ index }) => index) };
  }
}
