// The distance inputs, each with a description and a warning if it does not suit the data or model.

import { createElement, getElement, getElements, setNotice } from "../dom.js";
import { createUnionControl, resolveSchema } from "./fields.js";
import { formSetup } from "./setup.js";

/** @import {Json} from "./setup.js" */
/** @typedef {{dataset: Json | null, model: Json}} Context */

const DISTANCE_SCHEMA = resolveSchema(formSetup.specSchema.properties.distances).items;

/** Returns why `distance` does not suit the data set or model, or "".
 * @param {Json} distance @param {Context} context */
function getDistanceWarning({ kind, transform, missing, on, noise }, { dataset, model }) {
  if (kind === "likelihood") return noise || model.kind === "petab" || model.is_script ? "" : "Choose the kind of noise.";
  if (kind === "custom") return model.complete && !model.is_script && !model.defines.includes("distance") ? "The model defines no distance(simulated, observed)." : "";
  if (!dataset) return "";
  const fittedColumns = dataset.preview.filter((/** @type {Json} */ { name }) => ![...dataset.design, ...dataset.ignored].includes(name));
  if (missing === "error" && fittedColumns.some((/** @type {Json} */ column) => column.empty_cells)) {
    return "The data has empty cells. Under Settings, set Missing to Ignore to leave them out.";
  }
  if (formSetup.pointCloudDistances.includes(kind)) {
    return dataset.table ? (transform ? "" : dataset.series) : "This distance compares the rows of a table, and the data is not a table.";
  }
  const isElementwise = !["summary", "learned"].includes(kind) && on === "data";
  return isElementwise && dataset.table && !dataset.series && !dataset.design.length && dataset.rows >= 30
    ? "The rows look like an independent sample. Compared cell by cell they give a wide posterior; Wasserstein fits better."
    : "";
}

/** Under a noise model the population only limits what is kept, so its default is larger. */
function raisePopulationLimit() {
  const input = getElement("#sampling [data-key=population_size]", HTMLInputElement);
  if (Number(input.value) === formSetup.specSchema.properties.population_size.default) input.value = String(formSetup.importancePopulation);
}

export class DistanceList {
  /** @type {{element: HTMLElement, getValue: () => any, refreshRow: () => void}[]} */
  #rows = [];
  #container = getElement("#distances");
  #getContext;
  #onChange;

  /** @param {() => Context} getContext @param {() => void} onChange */
  constructor(getContext, onChange) {
    this.#getContext = getContext;
    this.#onChange = onChange;
    this.#container.addEventListener("input", () => this.refreshRows());
    getElement("#add-distance").addEventListener("click", () => {
      const usedKinds = this.getValue().map(({ kind }) => kind);
      this.#addRow({ kind: ["wasserstein", "sliced_wasserstein", "energy"].find((kind) => !usedKinds.includes(kind)) });
      this.refreshRows();
      this.#container.lastElementChild?.querySelector("select")?.focus();
    });
  }

  /** @param {Json} distance */
  #addRow(distance) {
    const { kindSelect, variantContainer, getValue } = createUnionControl(DISTANCE_SCHEMA, distance, "Distance");
    kindSelect.ariaLabel = "Distance";
    const description = createElement("p", { class: "hint" });
    const summary = createElement("summary", { class: "hint" });
    const warningNotice = createElement("p", { class: "notice warning", hidden: true });
    const details = createElement("details", {}, summary, createElement("div", {}, variantContainer));
    const hasRequiredSettings = () => ["likelihood", "sum"].includes(kindSelect.value);
    details.open = hasRequiredSettings();
    kindSelect.addEventListener("input", () => {
      details.open ||= hasRequiredSettings();
      if (kindSelect.value === "likelihood") raisePopulationLimit();
    });
    const removeRow = () => {
      this.#rows = this.#rows.filter((row) => row.element !== element);
      element.remove();
      this.refreshRows();
    };
    const removeButton = createElement("button", { type: "button", class: "quiet small", "aria-label": "Remove this distance", onclick: removeRow }, "✕");
    const toolbar = createElement("div", { class: "row picker" }, kindSelect, removeButton);
    const element = createElement("div", { class: "distance stack tight" }, toolbar, description, details, warningNotice);
    const refreshRow = () => {
      const { p, transform, on, kind } = /** @type {Json} */ (getValue());
      const settingLabels = [p && `p = ${p}`, transform?.kind, on === "summary" && "on the summary"].filter(Boolean);
      summary.textContent = `Settings${settingLabels.length ? `: ${settingLabels.join(", ")}` : ""}`;
      const ownNoiseOption = variantContainer.querySelector("[data-key=noise] option[value='']");
      const { model } = this.#getContext();
      if (ownNoiseOption) ownNoiseOption.textContent = model.kind === "petab" ? "From PEtab" : model.is_script ? "From the script" : "Choose one";
      details.hidden = kind === "custom";
      description.textContent = kindSelect.title;
      removeButton.hidden = this.#rows.length === 1;
      setNotice(warningNotice, getDistanceWarning(getValue() ?? {}, this.#getContext()));
    };
    this.#rows.push({ element, getValue, refreshRow });
    this.#container.append(element);
  }

  /** @param {Json[]} distances */
  setValue(distances) {
    this.#rows = [];
    this.#container.replaceChildren();
    for (const distance of distances) this.#addRow(distance);
    this.refreshRows();
  }

  refreshRows() {
    for (const row of this.#rows) row.refreshRow();
    getElements(".distance", this.#container).forEach((row, index) => (row.dataset.key = String(index)));
    this.#onChange();
  }

  /** @returns {Json[]} */
  getValue() {
    return this.#rows.map((row) => row.getValue());
  }
}
