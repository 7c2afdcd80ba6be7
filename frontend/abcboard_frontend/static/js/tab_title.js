// Shows progress in the tab's title, from the panel that has a data-tab-title element.

import { sendRequest } from "./api.js";
import { patchPanel } from "./panel.js";

const HIDDEN_POLL_INTERVAL_MS = 3000;

/** @param {HTMLElement} panel @param {string} pageName */
export function bindTabTitle(panel, pageName) {
  function renderTitle() {
    const source = panel.querySelector("[data-tab-title]");
    const parts = [source?.getAttribute("data-tab-title"), source?.getAttribute("data-page-name") ?? pageName, "abcboard"];
    document.title = parts.filter(Boolean).join(" · ");
  }

  // A hidden tab has no event stream, because a browser allows only six connections to a server.
  async function pollWhileHidden() {
    if (document.hidden && panel.querySelector("[data-tab-title][data-active]")) {
      await sendRequest(panel.dataset.panel ?? "").then((response) => patchPanel(panel, response)).catch(() => {});
      renderTitle();
    }
    setTimeout(pollWhileHidden, HIDDEN_POLL_INTERVAL_MS);
  }

  panel.addEventListener("loaded", renderTitle);
  renderTitle();
  void pollWhileHidden();
}
