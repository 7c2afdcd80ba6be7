// Resumes a failed or stalled run with a simulation timeout or with failures rejected.

import { callApi } from "./api.js";
import { openFormDialog } from "./dialog.js";

/** @param {string} runId */
export async function openRecoveryDialog(runId) {
  const run = await callApi(`runs/${runId}`);
  const initialValues = {
    simulation_timeout_s: run.spec.simulation_timeout_s ?? run.progress?.slow_simulation?.suggested_timeout_s,
    on_error: run.status === "failed" ? "reject" : run.spec.on_error,
  };
  await openFormDialog("#recovery-dialog", initialValues, async ({ simulation_timeout_s, on_error }) => {
    await callApi(`runs/${runId}/cancel`, { method: "POST" });
    const body = { simulation_timeout_s: simulation_timeout_s ? Number(simulation_timeout_s) : null, on_error };
    await callApi(`runs/${runId}/resume`, { body });
  });
}
