// The dialog that starts a run from another run's stored simulations, and opens their comparison.

import { buildUrl, callApi } from "./api.js";
import { openFormDialog } from "./dialog.js";
import { getElement } from "./dom.js";
import { createUnionControl, resolveSchema } from "./launch/fields.js";
import { formSetup } from "./launch/setup.js";
import { parseNumber } from "./numbers.js";

/** @import {Json} from "./launch/setup.js" */

/** Suggests a distance of the same family as `kind`, which suits the same data. @param {string} kind */
function suggestDistance(kind) {
  const family = formSetup.pointCloudDistances.includes(kind) ? ["wasserstein", "energy"] : ["summary", "learned"];
  return family.find((other) => other !== kind);
}

/** Renders the method's inputs, and returns a function that reads them as fields of the request.
 * @param {Json} spec @returns {() => Json} */
function renderMethodControls({ distance }) {
  const schema = resolveSchema(formSetup.specSchema.properties.distances).items;
  const { missing, transform, standardize } = distance;
  const control = createUnionControl(schema, { kind: suggestDistance(distance.kind), missing, transform, standardize }, "Distance");
  const renderDescription = () => (getElement("#rescore-description").textContent = control.kindSelect.title);
  control.kindSelect.addEventListener("input", renderDescription);
  renderDescription();
  getElement("#rescore-method").replaceChildren(control.kindSelect.parentElement ?? "");
  getElement("#rescore-settings").replaceChildren(control.variantContainer);
  const neuralCheckbox = getElement("#rescore-neural", HTMLInputElement);
  neuralCheckbox.oninput = () => (getElement("#rescore-distance").hidden = neuralCheckbox.checked);
  neuralCheckbox.checked = getElement("#rescore-distance").hidden = false;
  return () => (neuralCheckbox.checked ? { scheme: "neural" } : { distance: control.getValue() });
}

/** @param {string} runId */
export async function openRescoreDialog(runId) {
  const run = await callApi(`runs/${runId}`);
  const readMethod = renderMethodControls(run.spec);
  const storedCount = (run.stored_simulations + run.reused_simulations).toLocaleString("en");
  await openFormDialog("#rescore-dialog", { stored_count: storedCount, new_simulations: 0 }, async (formValues) => {
    const body = { ...readMethod(), max_simulations: parseNumber(formValues.new_simulations, true) };
    const { id } = await callApi(`runs/${runId}/rescore`, { body });
    location.assign(buildUrl(`compare?runs=${runId},${id}`));
  });
}
