// Controls of the run page's coverage check. The server renders its panel, with cost and progress.

import { callApi } from "./api.js";
import { getElement, runWithBusyState } from "./dom.js";
import { setViewOptions } from "./view_options.js";

const POLL_INTERVAL_MS = 600;

/** Returns the job id of the finished coverage check, or "" if there is none. */
export const getFinishedCheckId = () =>
  document.querySelector("[data-check]")?.getAttribute("data-check") ?? "";

/** @param {string} runId @param {import("./panel_refresher.js").PanelRefresher} refresher */
export function bindCoveragePanel(runId, refresher) {
  const panel = document.querySelector("#coverage [data-panel]");
  if (!(panel instanceof HTMLElement)) return;
  const reloadPanel = () => refresher.reloadSlot(panel);
  let timerId = 0;

  panel.addEventListener("loaded", () => {
    getElement("#coverage-result").hidden = !getFinishedCheckId();
    clearTimeout(timerId);
    if (panel.querySelector("[data-active]")) timerId = setTimeout(reloadPanel, POLL_INTERVAL_MS);
  });
  panel.addEventListener("input", ({ target }) => {
    if (target instanceof HTMLInputElement && target.validity.valid) {
      setViewOptions({ datasets: String(target.valueAsNumber) });
    }
  });
  panel.addEventListener("submit", (event) => {
    event.preventDefault();
    const form = getElement("form", HTMLFormElement, panel);
    const datasets = getElement("input", HTMLInputElement, form).valueAsNumber;
    const body = { datasets, model: Number(form.dataset.model) };
    void runWithBusyState(form, () => callApi(`runs/${runId}/coverage`, { body }).then(reloadPanel));
  });
}
