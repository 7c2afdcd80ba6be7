// Entry point of the home page: the run list, history import and the example comparison.

import { fetchRuns } from "./actions.js";
import { buildUrl, callApi, sendRequest } from "./api.js";
import { getElement, getElements, runWithBusyState } from "./dom.js";
import { loadPlotly } from "./figure.js";
import { importFiles } from "./imports.js";
import { startPolling } from "./polling.js";
import { readStoredValue, writeStoredValue } from "./storage.js";
import { bindViewControls, setViewOptions, syncViewControls } from "./view_options.js";

// Queried once, because the handlers remain registered after the example replaces the body.
const runList = getElement("#runs");
const selectionBar = getElement("#selection");
const reloadRunList = startPolling(runList, () => `panels/runs${location.search}`);
/** Persists across changes of filter and page, and across reloads. @type {Set<string>} */
const selectedRunIds = new Set(readStoredValue(sessionStorage, "selection"));

const getCheckboxes = () => /** @type {HTMLInputElement[]} */ (getElements("tbody [type=checkbox]", runList));

function renderSelection() {
  const checkboxes = getCheckboxes();
  for (const checkbox of checkboxes) checkbox.checked = selectedRunIds.has(checkbox.value);
  const selectAllCheckbox = runList.querySelector("thead [type=checkbox]");
  if (selectAllCheckbox) Object.assign(selectAllCheckbox, { checked: checkboxes.every(({ checked }) => checked) });
  writeStoredValue(sessionStorage, "selection", [...selectedRunIds]);
  const runs = [...selectedRunIds].join();
  selectionBar.hidden = !selectedRunIds.size;
  const unlistedCount = selectedRunIds.size - checkboxes.filter(({ checked }) => checked).length;
  const suffix = unlistedCount ? `, ${unlistedCount} not shown` : "";
  getElement("output", HTMLElement, selectionBar).textContent = `${selectedRunIds.size} selected${suffix}`;
  getElement("a", HTMLAnchorElement, selectionBar).href = buildUrl("compare", { runs });
  getElement("[data-action]", HTMLElement, selectionBar).dataset.run = runs;
}

function clearSelection() {
  selectedRunIds.clear();
  renderSelection();
}

/** Deselects the runs that were deleted elsewhere. Those in the list are known to exist. */
async function pruneSelection() {
  const listedIds = getCheckboxes().map(({ value }) => value);
  const unlistedIds = [...selectedRunIds].filter((id) => !listedIds.includes(id));
  const existingIds = await fetchRuns(unlistedIds).then((runs) => runs.map(({ id }) => id), () => unlistedIds);
  for (const id of unlistedIds) if (!existingIds.includes(id)) selectedRunIds.delete(id);
  renderSelection();
}

renderSelection();
addEventListener("pageshow", pruneSelection);
document.addEventListener("visibilitychange", pruneSelection);
runList.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.type === "checkbox")) return;
  for (const { value } of target.closest("thead") ? getCheckboxes() : [target]) {
    if (target.checked) selectedRunIds.add(value);
    else selectedRunIds.delete(value);
  }
  renderSelection();
});
runList.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("[data-set-view]");
  if (button instanceof HTMLElement) setViewOptions(JSON.parse(button.dataset.setView ?? ""));
});
runList.addEventListener("loaded", renderSelection);
runList.addEventListener("loaded", syncViewControls); // The filters' options may have changed.
getElement("#clear-selection").addEventListener("click", clearSelection);
document.addEventListener("deleted", (event) => {
  for (const id of /** @type {CustomEvent} */ (event).detail ?? []) selectedRunIds.delete(id);
  renderSelection();
});
document.addEventListener("viewchange", reloadRunList);
document.addEventListener("actioncompleted", reloadRunList);
bindViewControls({ offset: "" });

const importInput = getElement("#import", HTMLInputElement);
importInput.addEventListener("change", () =>
  runWithBusyState(importInput, async () => {
    const files = [...(importInput.files ?? [])];
    importInput.value = "";
    const runIds = await importFiles(files, getElement("#import-results"));
    if (files.length === 1 && runIds.length === 1) return location.assign(buildUrl(`runs/${runIds[0]}`));
    await reloadRunList();
  }),
);

// The example finishes in 1 to 2 s, and a navigation would spend much of that on loading plotly.js.
// So plotly.js is loaded first, and the body is replaced with the comparison page's.
const exampleButton = getElement("#example");
exampleButton.addEventListener("click", () =>
  runWithBusyState(exampleButton, async () => {
    const [galleryModel] = await Promise.all([callApi("gallery/bivariate_normal"), loadPlotly()]);
    const { id } = await callApi("comparisons", { body: galleryModel.comparison });
    const response = await sendRequest(`comparisons/${id}`);
    const comparisonPage = new DOMParser().parseFromString(await response.text(), "text/html");
    const iconLink = getElement("link[rel=icon]", HTMLLinkElement);
    iconLink.href = buildUrl("static/icon.svg"); // The relative href would break after pushState.
    history.pushState(null, "", response.url);
    addEventListener("popstate", () => location.reload());
    document.title = comparisonPage.title;
    document.body.replaceWith(comparisonPage.body);
    await import("./comparison.js");
  }),
);
