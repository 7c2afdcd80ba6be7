// Entry point of the comparison page.

import "./actions.js";
import { callApi } from "./api.js";
import { createElement, getElement, runWithBusyState } from "./dom.js";
import { subscribeToRuns } from "./events.js";
import { PanelRefresher } from "./panel_refresher.js";
import { bindTabTitle } from "./tab_title.js";
import { bindAxisSelects, bindViewControls, getViewOption, setViewOptions } from "./view_options.js";

const runIds = (getElement("[data-runs]").dataset.runs ?? "").split(",");
const refresher = new PanelRefresher();
bindTabTitle(getElement("[data-name=lineup]"), getElement("h1").textContent ?? "");
bindViewControls();
bindAxisSelects();
subscribeToRuns(runIds, (runs) => refresher.updateRuns(runs));

// The reference posterior is one of the runs, or draws that are uploaded as a data set.
const referenceSelect = getElement("#reference", HTMLSelectElement);
const drawsInput = getElement("#draws", HTMLInputElement);
const drawsOption = createElement("option", { value: "draws" }, "Uploaded draws");

function syncReferenceControls() {
  if (getViewOption("draws")) referenceSelect.append(drawsOption);
  else drawsOption.remove();
  referenceSelect.value = getViewOption("draws") ? "draws" : getViewOption("reference");
  if (referenceSelect.selectedIndex < 0) referenceSelect.value = ""; // The reference run is deleted.
  const query = new URLSearchParams(location.search);
  query.set("runs", runIds.join());
  getElement("#report", HTMLAnchorElement).search = String(query);
}

referenceSelect.addEventListener("input", () => setViewOptions({ reference: referenceSelect.value, draws: "" }));
drawsInput.addEventListener("change", () =>
  runWithBusyState(drawsInput, async () => {
    const body = new FormData();
    for (const file of drawsInput.files ?? []) body.append("file", file);
    drawsInput.value = "";
    setViewOptions({ reference: "", draws: (await callApi("datasets", { body })).id });
  }),
);
document.addEventListener("viewchange", syncReferenceControls);
syncReferenceControls();
