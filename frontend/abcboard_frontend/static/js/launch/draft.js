// Keeps the form's state in the browser, so that a reload or a navigation loses nothing.
//
// Each tab has its own draft. The latest one is also stored for new tabs, until it is launched.

import { getElement, getElements, showToast } from "../dom.js";
import { readStoredValue, writeStoredValue } from "../storage.js";

/** @import {Json} from "./setup.js" */

const DRAFT_NAME = `draft${location.search}`;
const STORAGES = location.search ? [sessionStorage] : [sessionStorage, localStorage];

/** The text inputs of the page's template. Generated ones have no id, and are part of the state. */
const getStaticInputs = () => /** @type {HTMLInputElement[]} */ (getElements("#launch :is(input:not([type]), textarea)[id]"));

/** Returns the draft to restore, if any. A launched one returns only on Back or a reload.
 * @returns {Json | undefined} */
export function findDraft() {
  const draft = STORAGES.map((storage) => readStoredValue(storage, DRAFT_NAME)).find(Boolean);
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  return draft?.isLaunched && navigation?.type === "navigate" ? undefined : draft;
}

/** @param {Json} draft */
export function restoreStaticInputs(draft) {
  for (const input of getStaticInputs()) input.value = draft.inputs[input.id] ?? "";
}

export class DraftWriter {
  #readState;
  #savedJson;
  #isDiscarded = false;

  /** Saves the draft after each change from now on. @param {() => Json} readState */
  constructor(readState) {
    this.#readState = readState;
    this.#savedJson = JSON.stringify(this.#readDraft());
    const saveDraft = () => this.#saveDraft();
    // Deferred, so that the event's own handlers have updated the form.
    for (const type of ["input", "change", "click", "close", "formchange"]) document.addEventListener(type, () => setTimeout(saveDraft), true);
    addEventListener("pagehide", saveDraft);
    getElement("#discard-draft").addEventListener("click", () => this.#discardDraft());
  }

  #readDraft() {
    return { ...this.#readState(), inputs: Object.fromEntries(getStaticInputs().map(({ id, value }) => [id, value])) };
  }

  #saveDraft() {
    const draft = this.#readDraft();
    const json = JSON.stringify(draft);
    if (this.#isDiscarded || json === this.#savedJson) return;
    this.#savedJson = json;
    try {
      for (const storage of STORAGES) writeStoredValue(storage, DRAFT_NAME, draft);
    } catch {
      if (!document.querySelector("#toasts .warning")) showToast("The form is too large for the browser to keep. A reload would lose the latest changes.", "warning");
    }
  }

  markLaunched() {
    this.#saveDraft();
    const draft = readStoredValue(sessionStorage, DRAFT_NAME);
    // Another tab may have stored its own draft since.
    if (JSON.stringify(readStoredValue(localStorage, DRAFT_NAME)) === this.#savedJson) writeStoredValue(localStorage, DRAFT_NAME, null);
    if (draft) writeStoredValue(sessionStorage, DRAFT_NAME, { ...draft, isLaunched: true });
  }

  #discardDraft() {
    this.#isDiscarded = true;
    for (const storage of STORAGES) writeStoredValue(storage, DRAFT_NAME, null);
    location.reload();
  }
}
