// The prior inputs of one model, each with a live density preview.

import { callApi, getFieldErrors } from "../api.js";
import { createElement, setNotice } from "../dom.js";
import { drawFigure, showPlaceholder } from "../figure.js";
import { parseNumber } from "../numbers.js";
import { formatFieldMessage } from "./errors.js";
import { createUnionControl, formatLabel, resolveSchema } from "./fields.js";
import { formSetup } from "./setup.js";

/** @import {RowState} from "./prior_memory.js" */
/** @import {Json} from "./setup.js" */

const PRIOR_SCHEMA = resolveSchema(formSetup.specSchema.properties.priors).additionalProperties;
const PREVIEW_DEBOUNCE_MS = 120;

/** An error of the prior as a whole has an empty `field`, and is shown with no prefix.
 * @param {unknown} error */
function formatPriorError(error) {
  const messages = getFieldErrors(error).map(({ field, message }) => (field ? `${formatLabel(field)}: ` : "") + formatFieldMessage(message));
  return messages.join("; ") || String(Object(error).message);
}

/** @param {Json} priors @param {Json} trueValues @param {boolean} [isTyped] @returns {RowState[]} */
export function createRowStates(priors, trueValues, isTyped = false) {
  return Object.entries(priors).map(([name, prior]) => ({ name, prior, trueValue: trueValues[name], isTyped }));
}

class PriorRow {
  #latestRequestId = 0;

  /** @param {RowState} state @param {(row: PriorRow) => void} onRemove */
  constructor({ name, prior, trueValue, isTyped = false }, onRemove) {
    this.isTyped = isTyped;
    this.unusedNotice = createElement("p", { class: "notice warning", hidden: true });
    this.nameInput = createElement("input", { value: name, maxlength: 100, oninput: () => this.#syncName() });
    this.trueValueInput = createElement("input", { value: trueValue, placeholder: "optional" });
    this.priorControl = createUnionControl(PRIOR_SCHEMA, prior, "Prior");
    this.preview = createElement("div", { class: "curve", "aria-live": "polite" });
    this.element = createElement(
      "div",
      { class: "prior", role: "group", oninput: () => (this.isTyped = true) },
      createElement("label", { class: "field" }, "Parameter", this.nameInput),
      createElement("div", { class: "row", oninput: () => this.#drawPreview() }, this.priorControl.element),
      this.preview,
      createElement("label", { class: "field" }, "True value", this.trueValueInput),
      createElement("button", { type: "button", class: "quiet small", "aria-label": "Remove", onclick: () => onRemove(this) }, "✕"),
      this.unusedNotice,
    );
    this.#syncName();
    this.#drawPreview();
  }

  #syncName() {
    this.element.dataset.key = this.nameInput.value.trim();
    this.element.ariaLabel = `Prior of ${this.nameInput.value.trim()}`;
  }

  async #drawPreview() {
    const requestId = ++this.#latestRequestId;
    await new Promise((resolve) => setTimeout(resolve, requestId > 1 ? PREVIEW_DEBOUNCE_MS : 0));
    if (requestId !== this.#latestRequestId) return;
    const body = this.priorControl.getValue() ?? {};
    if (Object.keys(body).length === 1) return showPlaceholder(this.preview, "");
    try {
      const figure = await callApi("priors/figure", { body });
      if (requestId === this.#latestRequestId) await drawFigure(this.preview, figure);
    } catch (error) {
      if (requestId === this.#latestRequestId) showPlaceholder(this.preview, formatPriorError(error));
    }
  }
}

export class PriorList {
  /** @type {PriorRow[]} */
  #rows = [];
  #container = createElement("div", { class: "stack tight" });
  #addButton = createElement("button", { type: "button", class: "small", onclick: () => this.#addRow({ name: "" }).nameInput.focus() }, "Add a parameter");
  heading = createElement("h3");
  probabilityInput = createElement("input", { placeholder: "equal" });
  probabilityField = createElement("div", { class: "fields" }, createElement("label", { class: "field" }, "Prior probability", this.probabilityInput));
  element = createElement("div", { class: "stack tight" }, this.heading, this.probabilityField, this.#container, createElement("div", {}, this.#addButton));

  /** @param {RowState} state */
  #addRow(state) {
    const row = new PriorRow(state, (removedRow) => this.#removeRow(removedRow));
    this.#rows.push(row);
    this.#container.append(row.element);
    return row;
  }

  /** @param {PriorRow} removedRow */
  #removeRow(removedRow) {
    this.#rows = this.#rows.filter((row) => row !== removedRow);
    removedRow.element.remove();
  }

  /** Returns the rows as they are typed, even if invalid. @returns {RowState[]} */
  getRows() {
    return this.#rows.map((row) => ({ name: row.nameInput.value.trim(), prior: row.priorControl.getValue(), trueValue: row.trueValueInput.value, isTyped: row.isTyped }));
  }

  /** @param {RowState[]} states */
  setRows(states) {
    for (const row of this.#rows) this.#removeRow(row);
    for (const state of states) this.#addRow(state);
  }

  /** Warns of each prior whose name is neither read by `model` nor among `otherNames`.
   * @param {Json} model @param {string[]} otherNames */
  flagUnusedRows({ parameters, fixed_parameters, is_script }, otherNames) {
    const usedNames = [...parameters, ...fixed_parameters, ...otherNames, ""];
    for (const { nameInput, unusedNotice, priorControl } of this.#rows) {
      const name = nameInput.value.trim();
      const isUnused = parameters.length && !is_script && !usedNames.includes(name);
      const consequence = priorControl.kindSelect.value === "fixed" ? "" : " It would still be fitted, and its posterior would be its prior.";
      setNotice(unusedNotice, isUnused ? `The model does not seem to read ${name}.${consequence} Remove it unless it is used.` : "");
    }
  }

  /** Adds a row for each parameter of `model` that has none, or one blank row to an empty list.
   * @param {Json} model */
  addMissingRows({ parameters = [] }) {
    for (const name of parameters) if (!this.#rows.some((row) => row.nameInput.value === name)) this.#addRow({ name });
    if (!this.#rows.length) this.#addRow({ name: "" });
  }

  /** @param {Json} trueValues */
  setTrueValues(trueValues) {
    for (const row of this.#rows) row.trueValueInput.value = trueValues[row.nameInput.value] ?? "";
  }

  /** Returns the priors and true values by parameter name. Throws on an empty or duplicate name. */
  getValue() {
    const rows = this.#rows.filter((row) => row.nameInput.value.trim() || Object.keys(row.priorControl.getValue() ?? {}).length > 1);
    const names = rows.map((row) => row.nameInput.value.trim());
    const duplicateName = names.find((name, index) => names.indexOf(name) !== index);
    if (names.includes("")) throw new Error("Give each prior the name of its parameter.");
    if (duplicateName) throw new Error(`Two priors are named ${duplicateName}.`);
    const trueValueEntries = rows.map((row, index) => [names[index], parseNumber(row.trueValueInput.value)]);
    return {
      priors: Object.fromEntries(rows.map((row, index) => [names[index], row.priorControl.getValue()])),
      priorProbability: parseNumber(this.probabilityInput.value),
      trueValues: Object.fromEntries(trueValueEntries.filter(([, value]) => value !== undefined)),
    };
  }
}
