// One server-sent event stream for all of a page's runs, open only while the tab is visible.

import { ApiError, buildUrl, callApi } from "./api.js";
import { getElement } from "./dom.js";

/** @typedef {{t: number, epsilon: number, simulations: number}} Generation */
/** @typedef {{id: string, name: string, status: string, generations: Generation[],
 *   failure_counts: Record<string, number>, completed_fraction: number | null, remaining_s: number | null}} Run */

/** @param {Run} run */
export const hasEnded = (run) => ["finished", "cancelled", "failed"].includes(run.status);

/** Calls `onUpdate` with all the runs whenever one changes.
 * @param {string[]} runIds @param {(runs: Run[]) => void} onUpdate */
export function subscribeToRuns(runIds, onUpdate) {
  const offlineBanner = getElement("#offline");
  /** @type {Map<string, Run>} */
  const runsById = new Map();
  /** @type {EventSource | undefined} */
  let currentStream;

  function openStream() {
    currentStream?.close();
    if (document.hidden) return;
    const stream = new EventSource(buildUrl("api/v1/events", { runs: runIds.join() }));
    currentStream = stream;
    stream.addEventListener("run", ({ data }) => {
      const run = JSON.parse(data);
      runsById.set(run.id, run);
      offlineBanner.hidden = true;
      if (runsById.size === runIds.length) onUpdate([...runsById.values()]);
    });
    stream.addEventListener("end", () => stream.close());
    stream.addEventListener("deleted", () => location.reload());
    stream.addEventListener("error", () => {
      stream.close();
      setTimeout(reconnectStream, 1000);
    });
  }

  // An EventSource does not expose the status of a failure, so the runs are fetched to detect an
  // expired session (401) or a deleted run (404). A reload then shows the login or error page.
  async function reconnectStream() {
    try {
      await Promise.all(runIds.map((id) => callApi(`runs/${id}`)));
    } catch (error) {
      if (error instanceof ApiError && [401, 404].includes(error.status)) return location.reload();
      offlineBanner.hidden = false;
    }
    openStream();
  }

  document.addEventListener("visibilitychange", openStream);
  document.addEventListener("actioncompleted", openStream); // The action may have resumed an ended run.
  document.addEventListener("deleting", () => currentStream?.close());
  document.addEventListener("deleted", () => document.removeEventListener("actioncompleted", openStream));
  openStream();
}
