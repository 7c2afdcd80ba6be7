// Run actions. A button names its handler in data-action and its run ids in data-run.
// An "actioncompleted" event is dispatched on the document after each action.

import { ApiError, callApi } from "./api.js";
import { openFormDialog } from "./dialog.js";
import { createElement, getElement, getElements, showToast } from "./dom.js";
import "./downloads.js";
import { parseNumber } from "./numbers.js";

/** @param {string} text */
const parseTags = (text) => text.split(",").map((tag) => tag.trim()).filter(Boolean);

/** @param {unknown} error */
function ignoreNotFound(error) {
  if (!(error instanceof ApiError && error.status === 404)) throw error;
}

/** Fetches the runs that still exist, in the order of `runIds`. @param {string[]} runIds */
export async function fetchRuns(runIds) {
  return (await Promise.all(runIds.map((id) => callApi(`runs/${id}`).catch(ignoreNotFound)))).filter(Boolean);
}

/** Resumes the runs that can be, and names the others. @param {string[]} runIds @param {object} body */
async function resumeRuns(runIds, body) {
  const { runs, skipped } = await callApi("resume", { query: { runs: runIds.join() }, body });
  const reasons = /** @type {{id: string, name: string}[]} */ (runs).filter(({ id }) => id in skipped).map(({ id, name }) => `${name}: ${skipped[id]}`);
  if (reasons.length) showToast(`${reasons.length} of ${runs.length} runs stay as they are.\n${reasons.slice(0, 3).join("\n")}`, "warning");
}

/** Throws with the names of the runs that still exist. @param {{id: string, name: string}[]} runs */
async function deleteEachRun(runs) {
  const failures = [];
  for (const { id, name } of runs) {
    try {
      await callApi(`runs/${id}`, { method: "DELETE" }).catch(ignoreNotFound);
    } catch (error) {
      // The response may have been lost after the deletion.
      const isDeleted = await fetchRuns([id]).then((found) => !found.length, () => false);
      if (!isDeleted) failures.push(`${name}: ${Object(error).message}`);
    }
  }
  if (failures.length) throw new Error(`${failures.length} of ${runs.length} could not be deleted.\n${failures.slice(0, 5).join("\n")}`);
}

/** @type {Record<string, (runIds: string[], button: HTMLElement) => Promise<unknown>>} */
const actionHandlers = {
  cancelRuns: (runIds) => callApi("cancel", { method: "POST", query: { runs: runIds.join() } }),

  async resumeRuns(runIds) {
    const stoppedRuns = (await fetchRuns(runIds)).filter(({ status }) => ["cancelled", "failed"].includes(status));
    if (stoppedRuns.length) await resumeRuns(stoppedRuns.map(({ id }) => id), {});
  },

  editDerived: async ([id]) => (await import("./quantities.js")).openDerivedDialog(id),

  addScenario: async ([id], { dataset }) => (await import("./quantities.js")).openScenarioDialog(id, Number(dataset.model)),

  removeScenario: async ([id], { dataset }) => (await import("./quantities.js")).removeScenario(id, dataset.scenario ?? ""),

  cancelCoverage: ([id]) => callApi(`runs/${id}/coverage`, { method: "DELETE" }),

  resumeRun: ([id]) => callApi(`runs/${id}/resume`, { method: "POST" }),

  // Imported on demand, because only the run page embeds the schemas that it needs.
  rescoreRun: async ([id]) => (await import("./rescore.js")).openRescoreDialog(id),

  recoverRun: async ([id]) => (await import("./recovery.js")).openRecoveryDialog(id),

  allowExecution: ([id]) =>
    openFormDialog("#execution-dialog", {}, async () => {
      await callApi(`runs/${id}/allow-execution`, { method: "POST" });
      location.reload(); // Every panel that executes the model shows a placeholder until then.
    }),

  async extendRun(runIds) {
    // The proposed rules are those of the run with the most simulations.
    const [run] = (await fetchRuns(runIds)).filter(({ spec }) => spec).sort((a, b) => b.simulations - a.simulations);
    const stopRules = { ...run.spec.stop };
    const stopReason = run.stop_reason;
    const getLabel = (/** @type {string} */ rule) => document.querySelector(`#extend-dialog label:has([name=${rule}])`)?.textContent?.trim() ?? rule;
    if (stopRules[stopReason]) stopRules[stopReason] *= stopReason === "min_epsilon" ? 0.5 : 2;
    if (stopRules.max_simulations === 0) stopRules.max_simulations = run.reused_simulations;
    getElement("#extend-threshold").hidden = ["neural", "importance"].includes(run.spec.scheme);
    getElement("#extend-ess").hidden = run.spec.scheme !== "importance";
    await openFormDialog("#extend-dialog", stopRules, (formValues) => {
      const nonEmptyEntries = Object.entries(formValues).filter(([, value]) => value !== "");
      const stop = Object.fromEntries(nonEmptyEntries.map(([rule, value]) => [rule, parseNumber(value, rule !== "min_epsilon" && rule !== "max_seconds")]));
      // The rules that the dialog does not show stay in force.
      const { finish_generation, min_acceptance_rate } = run.spec.stop;
      const hiddenRules = { finish_generation, min_acceptance_rate: stopReason === "min_acceptance_rate" ? null : min_acceptance_rate };
      return resumeRuns(runIds, { stop: { ...hiddenRules, ...stop } }).catch((error) => {
        error.message = error.message.replace(/\bstop(?:\.(\w+))?: /g, (/** @type {string} */ _, /** @type {string} */ rule) => (rule ? `${getLabel(rule)}: ` : ""));
        throw error;
      });
    });
  },

  // Sends only the changed fields, with their original values, so that concurrent edits are preserved.
  async editRun([id]) {
    let run = await callApi(`runs/${id}`);
    // Normalized as the controls do: an input strips line breaks, and a textarea converts them to \n.
    /** @type {Record<string, string>} */
    const initialValues = {
      name: run.name.replace(/[\r\n]/g, ""),
      notes: run.notes.replace(/\r\n?/g, "\n"),
      tags: run.tags.join(", "),
    };
    await openFormDialog("#edit-dialog", initialValues, async (formValues) => {
      const changes = Object.fromEntries(Object.entries(formValues).filter(([field, text]) => text !== initialValues[field]));
      const original = { name: run.name, notes: run.notes, tags: parseTags(initialValues.tags) };
      const body = { ...changes, tags: parseTags(formValues.tags), original };
      try {
        await callApi(`runs/${id}`, { method: "PATCH", body });
      } catch (error) {
        if (!(error instanceof ApiError && error.status === 409)) throw error;
        run = await callApi(`runs/${id}`);
        throw new Error(`${error.message}\n\nSave again to replace it.`);
      }
    });
  },

  async deleteRuns(runIds) {
    const runs = await fetchRuns(runIds);
    const runList = document.querySelector("#runs");
    const items = runs.map(({ id, name }) => {
      const isUnlisted = runList && !runList.querySelector(`tr[data-run="${id}"]`);
      const warning = isUnlisted && createElement("strong", {}, " (not shown by the current filter or page)");
      return createElement("li", {}, name, " ", createElement("code", { class: "muted" }, id), warning);
    });
    getElement("#deleted-runs").replaceChildren(...items);
    await openFormDialog("#delete-dialog", { run_count: runs.length === 1 ? "1 run" : `${runs.length} runs` }, async () => {
      document.dispatchEvent(new Event("deleting"));
      await deleteEachRun(runs);
      document.dispatchEvent(new CustomEvent("deleted", { detail: runIds }));
    });
  },
};

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  for (const menu of getElements("details.menu[open]")) {
    if (!menu.firstElementChild?.contains(target)) menu.removeAttribute("open");
  }
  if (target.closest("[data-close]")) target.closest("dialog")?.close();
  const button = target.closest("[data-action]");
  if (!(button instanceof HTMLElement)) return;
  const { action = "", run = "" } = button.dataset;
  actionHandlers[action](run.split(","), button).then(() => document.dispatchEvent(new Event("actioncompleted")), showToast);
});

document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") for (const menu of getElements("details.menu")) menu.removeAttribute("open");
});
