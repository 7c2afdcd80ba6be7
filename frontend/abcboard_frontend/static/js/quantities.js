// The dialogs that add derived quantities and scenarios to a run.

import { callApi } from "./api.js";
import { openFormDialog } from "./dialog.js";
import { getElement } from "./dom.js";

/** Parses lines of the form "name = value". @param {string} text @returns {Record<string, string>} */
function parseAssignments(text) {
  const entries = text.split("\n").filter((line) => line.trim()).map((line) => {
    const [, name, value] = line.match(/^\s*([^=]*[^=\s])\s*=\s*(.*\S)\s*$/) ?? [];
    if (!name) throw new Error(`Write each line as name = value, unlike: ${line}`);
    return [name, value];
  });
  const duplicate = entries.find(([name], index) => entries.findIndex(([other]) => other === name) !== index);
  if (duplicate) throw new Error(`${duplicate[0]} is on two lines.`);
  return Object.fromEntries(entries);
}

/** Replaces the API path in an error, such as "parameters.beta:", with the name. @param {any} error */
function rethrowWithName(error) {
  error.message = error.message.replace(/^(expressions|parameters|design)\./, "");
  throw error;
}

/** @param {string} runId */
export async function openDerivedDialog(runId) {
  const added = await callApi(`runs/${runId}/derived`);
  const expressions = Object.entries(added.expressions).map(([name, text]) => `${name} = ${text}`).join("\n");
  getElement("#derived-dialog details", HTMLDetailsElement).open = Boolean(added.source);
  await openFormDialog("#derived-dialog", { expressions, source: added.source }, async (formValues) => {
    const source = formValues.source.trim() ? formValues.source : null;
    const functionName = source?.includes(`def ${added.function}(`) ? added.function : undefined;
    const body = { expressions: parseAssignments(formValues.expressions), source, function: functionName };
    await callApi(`runs/${runId}/derived`, { method: "PUT", body }).catch(rethrowWithName);
    document.dispatchEvent(new Event("resultschange"));
  });
}

/** Applies `change` to the stored scenarios, which another tab may have modified.
 * @param {string} runId @param {(scenarios: any[]) => any[]} change */
async function updateScenarios(runId, change) {
  const path = `runs/${runId}/scenarios`;
  await callApi(path, { method: "PUT", body: change(await callApi(path)) });
  document.dispatchEvent(new Event("scenarioschange"));
}

/** @param {string} runId @param {number} model */
export function openScenarioDialog(runId, model) {
  return openFormDialog("#scenario-dialog", {}, async (formValues) => {
    const [design, parameters] = [formValues.design, formValues.parameters].map(parseAssignments);
    const baseline = { design, parameters: {}, noise: !formValues.omit_noise };
    const scenario = { ...baseline, parameters, name: formValues.name.trim() };
    await callApi(`runs/${runId}/predictions`, { body: { ...scenario, model } }).catch(rethrowWithName);
    const isBaseline = (/** @type {any} */ { design, parameters, noise }) => JSON.stringify({ design, parameters, noise }) === JSON.stringify(baseline);
    await updateScenarios(runId, (scenarios) => {
      const needsBaseline = formValues.baseline && ![...scenarios, scenario].some(isBaseline);
      return [...scenarios, ...(needsBaseline ? [baseline] : []), scenario];
    });
  });
}

/** @param {string} runId @param {string} scenarioJson */
export function removeScenario(runId, scenarioJson) {
  const removedJson = JSON.stringify(JSON.parse(scenarioJson));
  return updateScenarios(runId, (scenarios) => scenarios.filter((scenario) => JSON.stringify(scenario) !== removedJson));
}
