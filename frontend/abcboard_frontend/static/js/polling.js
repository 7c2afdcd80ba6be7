// Panel polling, for pages with no fixed set of runs to subscribe to.

import { ApiError, sendRequest } from "./api.js";
import { getElement, localizeTimes } from "./dom.js";
import { patchPanel } from "./panel.js";

const ACTIVE_POLL_INTERVAL_MS = 700;
const IDLE_POLL_INTERVAL_MS = 3000;

/** Polls `panel`, at the shorter interval while it contains a data-active element.
 * Returns a function that reloads it immediately.
 * @param {HTMLElement} panel @param {() => string} getUrl */
export function startPolling(panel, getUrl) {
  let timerId = 0;
  let abortController = new AbortController();

  function scheduleReload() {
    clearTimeout(timerId);
    timerId = setTimeout(reloadPanel, panel.querySelector("[data-active]") ? ACTIVE_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
  }

  async function reloadPanel() {
    if (document.hidden || !panel.isConnected) return;
    abortController.abort();
    abortController = new AbortController();
    const { signal } = abortController;
    try {
      await patchPanel(panel, await sendRequest(getUrl(), { signal }));
      panel.dispatchEvent(new Event("loaded"));
      getElement("#offline").hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof ApiError && error.status === 401) return location.reload();
      getElement("#offline").hidden = false;
    }
    scheduleReload();
  }

  localizeTimes(panel);
  document.addEventListener("visibilitychange", reloadPanel);
  scheduleReload();
  return reloadPanel;
}
