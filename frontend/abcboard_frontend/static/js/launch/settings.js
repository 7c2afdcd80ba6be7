// The sampling settings and the distances, and which of them the user has changed.

import { createElement, getElement } from "../dom.js";
import { createObjectControl } from "./fields.js";
import { formSetup } from "./setup.js";

/** @import {Json} from "./setup.js" */

const MAIN_FIELDS = ["population_size", "scheme", "replicates", "seed", "stop"];
const { specSchema } = formSetup;
/** The collapsed groups. Any field that is listed here is part of the spec and of the draft. */
const GROUPS = [
  { title: "Threshold schedule", fields: ["epsilon"], hint: "A schedule, a model choice or an adaptive distance runs on the classic scheme." },
  {
    title: "Slow or unreliable simulators",
    fields: ["simulation_timeout_s", "on_error", "scheduling", "threads", "batch_size"],
    hint: `The timeout is in seconds. ${specSchema.properties.scheduling.description}`,
  },
  {
    title: "Stored simulations",
    fields: ["keep_simulations", "reuse"],
    hint: `${specSchema.properties.keep_simulations.description} Reuse takes run ids, with commas between them.`,
  },
];

export class SettingsCard {
  /** @type {import("./fields.js").Control[]} */
  #controls = [];
  /** `typed` holds the fields that the user changed before `shown` was last populated.
   * @type {{typed: Json, shown: Json}} */
  history = { typed: {}, shown: {} };
  #distanceList;
  #isScript;

  /** @param {import("./distances.js").DistanceList} distanceList @param {() => boolean} isScript */
  constructor(distanceList, isScript) {
    this.#distanceList = distanceList;
    this.#isScript = isScript;
  }

  /** @returns {Json} */
  getValue() {
    return Object.assign({ distances: this.#distanceList.getValue() }, ...this.#controls.map(({ getValue }) => getValue()));
  }

  /** @param {Json} spec */
  setValue(spec) {
    const mainControl = createObjectControl(specSchema, spec, MAIN_FIELDS);
    this.#controls = [mainControl];
    const groups = GROUPS.map(({ title, fields, hint }) => {
      const control = createObjectControl(specSchema, spec, fields);
      this.#controls.push(control);
      const open = fields.some((key) => (spec[key] ?? specSchema.properties[key].default) !== specSchema.properties[key].default);
      return createElement("details", { open }, createElement("summary", { class: "hint" }, title), control.element, createElement("p", { class: "hint" }, hint));
    });
    getElement("#sampling").replaceChildren(mainControl.element, ...groups);
    const stockOption = getElement("#sampling option[value=pyabc]");
    if (this.#isScript()) stockOption.textContent = "Stock pyABC";
    else stockOption.remove();
    this.#distanceList.setValue(spec.distances ?? [spec.distance]);
  }

  /** Returns the fields that the user has changed, with null for one that was cleared. @returns {Json} */
  getTypedFields() {
    const [current, { typed, shown }] = [this.getValue(), this.history];
    const changedKeys = Object.keys({ ...shown, ...current }).filter((key) => JSON.stringify(current[key]) !== JSON.stringify(shown[key]));
    return { ...typed, ...Object.fromEntries(changedKeys.map((key) => [key, current[key] ?? null])) };
  }

  /** Shows a model's `defaults`, except in the fields of `typed`. @param {Json} defaults @param {Json} typed */
  applyDefaults(defaults, typed) {
    this.setValue({ ...defaults, ...typed });
    this.history = { typed, shown: this.getValue() };
  }

  /** Replaces the settings that only ABC has. @param {Json} model */
  selectNeuralScheme(model) {
    const { epsilon, stop, population_size, distances, ...otherFields } = this.getValue();
    const { min_epsilon, min_acceptance_rate, min_ess, ...limits } = stop ?? {};
    const typed = this.getTypedFields();
    const hasOwnLimits = "stop" in typed && !this.#isScript() && Object.keys(limits).length;
    const usesSummary = (distances[0].kind === "summary" || distances[0].on === "summary") && model.defines.includes("summary");
    this.setValue({
      ...otherFields,
      population_size: "population_size" in typed ? population_size : undefined,
      stop: hasOwnLimits ? limits : { max_simulations: formSetup.neuralBudget },
      distance: { kind: "learned", on: usesSummary ? "summary" : "data", missing: "ignore" },
    });
    getElement("#sampling [data-key=scheme]").focus();
  }
}
