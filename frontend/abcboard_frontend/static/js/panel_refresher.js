// Reloads a page's figures and panels, throttled so that it does not take CPU time from the runs.
//
// A slot is an element whose data-figure or data-panel attribute holds its URL. Other attributes:
//   data-view-options  the names of the view options that are added to its query;
//   data-refresh-on    "progress" (every event), "interval" (every 3 s), "completion" (a run ends) or "generation" (default);
//   data-job           present if it may wait for a worker job, so that it blocks no other slot.

import { buildUrl, sendRequest } from "./api.js";
import { createElement, getElements } from "./dom.js";
import { hasEnded } from "./events.js";
import { drawFigure, loadPlotly, showPlaceholder } from "./figure.js";
import { patchPanel } from "./panel.js";
import { getViewOption } from "./view_options.js";

const VIEWPORT_MARGIN_PX = 150;
const WIDTH_STEP_PX = 40;

class Slot {
  url = "";
  revision = "";
  loadedAtMs = 0;
  loadDurationMs = 0;
  hasFailed = false;
  /** Set while a request is in flight. @type {AbortController | null} */
  abortController = null;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
  }

  get isNearViewport() {
    const { top, bottom } = this.element.getBoundingClientRect();
    return top < innerHeight + VIEWPORT_MARGIN_PX && bottom > -VIEWPORT_MARGIN_PX;
  }

  /** @param {string} url @param {string} revision @param {string} viewKey See drawFigure. */
  async loadContent(url, revision, viewKey) {
    const { element } = this;
    this.abortController?.abort();
    const abortController = new AbortController();
    const { signal } = abortController;
    if (url !== this.url) element.ariaBusy = "true";
    Object.assign(this, { url, revision, abortController, hasFailed: false });
    const startedAtMs = performance.now();
    try {
      const response = await sendRequest(url, { signal });
      if (element.dataset.figure) await drawFigure(element, await response.json(), viewKey);
      else await patchPanel(element, response);
    } catch (error) {
      if (signal.aborted || !(error instanceof Error)) return;
      this.hasFailed = true;
      if (element.dataset.figure) showPlaceholder(element, error.message);
      else element.replaceChildren(createElement("p", { class: "muted prose" }, error.message));
    }
    if (signal.aborted) return;
    this.loadedAtMs = performance.now();
    this.loadDurationMs = this.loadedAtMs - startedAtMs;
    this.abortController = null;
    element.ariaBusy = "false";
    element.dispatchEvent(new Event("loaded"));
  }
}

export class PanelRefresher {
  #slots = getElements("[data-figure], [data-panel]").map((element) => new Slot(element));
  #eventCount = 0;
  /** The current revision for each value of data-refresh-on. @type {Record<string, string>} */
  #revisions = {};
  #hasActiveRuns = false;
  #timerId = 0;
  #getOption;

  /** @param {(name: string) => string} [getOption] Returns the value of a view option. */
  constructor(getOption = getViewOption) {
    this.#getOption = getOption;
    void loadPlotly();
    const refreshSlots = () => this.refreshSlots();
    const observer = new IntersectionObserver(refreshSlots, { rootMargin: `${VIEWPORT_MARGIN_PX}px` });
    for (const { element } of this.#slots) observer.observe(element);
    document.addEventListener("viewchange", refreshSlots);
    document.addEventListener("toggle", refreshSlots, true);
    addEventListener("resize", () => this.#scheduleRefresh(200));
  }

  /** @param {import("./events.js").Run[]} runs */
  updateRuns(runs) {
    // An event shows that the server is reachable, so failed slots are retried.
    for (const slot of this.#slots) if (slot.hasFailed) slot.revision = "";
    this.#eventCount += 1;
    this.#hasActiveRuns = !runs.every(hasEnded);
    this.#revisions = {
      progress: String(this.#eventCount),
      generation: JSON.stringify(runs.map((run) => [run.generations.at(-1), hasEnded(run)])),
      interval: this.#hasActiveRuns ? String(Math.floor(performance.now() / 3000)) : "ended",
      completion: JSON.stringify(runs.map((run) => hasEnded(run) && run.generations.at(-1))),
    };
    this.refreshSlots();
  }

  /** Reloads the slot of `element` even if no run has changed. @param {HTMLElement} element */
  reloadSlot(element) {
    for (const slot of this.#slots) if (slot.element === element) slot.revision = "";
    this.refreshSlots();
  }

  /** Reloads every slot, as after a change of the run's derived quantities. */
  reloadAllSlots() {
    for (const slot of this.#slots) slot.revision = "";
    this.refreshSlots();
  }

  /** Loads the stale slots: those near the viewport concurrently, and the others sequentially. */
  refreshSlots() {
    if (!this.#eventCount) return;
    const visibleSlots = this.#slots.filter(({ element }) => element.checkVisibility());
    const prioritySlots = new Set(visibleSlots.filter((slot) => slot.isNearViewport));
    for (const slot of [...prioritySlots, ...visibleSlots.filter((other) => !prioritySlots.has(other))]) {
      const { figure, panel, viewOptions = "", refreshOn = "generation" } = slot.element.dataset;
      const query = Object.fromEntries(viewOptions.split(" ").map((name) => [name, this.#getOption(name)]));
      const width = Math.round(slot.element.clientWidth / WIDTH_STEP_PX) * WIDTH_STEP_PX;
      const figureQuery = figure ? { width: Math.max(width, 240), placeholder: true } : {};
      const url = buildUrl(figure ?? panel ?? "", { ...query, ...figureQuery });
      const revision = this.#revisions[refreshOn];
      const isSameUrl = url === slot.url;
      if (isSameUrl && (revision === slot.revision || slot.abortController)) continue;
      const hasBlockingRequest = this.#slots.some((other) => other.abortController && !("job" in other.element.dataset));
      if (!prioritySlots.has(slot) && hasBlockingRequest) continue;
      // While runs are active, a slot idles for at least as long as its last load took.
      const cooldownMs = prioritySlots.has(slot) ? Math.max(slot.loadDurationMs, 80) : Math.max(20 * slot.loadDurationMs, 2000);
      if (isSameUrl && this.#hasActiveRuns && performance.now() < slot.loadedAtMs + cooldownMs) this.#scheduleRefresh(50);
      else {
        // A change of axis or parameter resets the zoom; a change of generation or adjustment does not.
        const viewKey = JSON.stringify({ ...query, t: "", adjusted: "" });
        void slot.loadContent(url, revision, viewKey).then(() => this.#scheduleRefresh(0));
      }
    }
  }

  /** @param {number} delayMs */
  #scheduleRefresh(delayMs) {
    clearTimeout(this.#timerId);
    this.#timerId = setTimeout(() => this.refreshSlots(), delayMs);
  }
}
