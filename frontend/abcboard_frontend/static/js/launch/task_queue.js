// Serializes changes of model and data set, so that the last one requested is applied last.

/** @type {Set<Promise<void>>} */
const pendingTasks = new Set();

/** Runs `task` after all pending tasks have settled.
 * @param {() => Promise<void>} task */
export function enqueueTask(task) {
  const promise = Promise.allSettled(pendingTasks).then(task);
  pendingTasks.add(promise);
  return promise.finally(() => {
    pendingTasks.delete(promise);
    document.dispatchEvent(new Event("formchange"));
  });
}

/** Rejects if a pending task fails, because the form then holds a stale model or data set. */
export async function waitForPendingTasks() {
  while (pendingTasks.size) await Promise.all(pendingTasks);
}
