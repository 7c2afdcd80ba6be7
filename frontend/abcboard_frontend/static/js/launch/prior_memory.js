// Remembers the priors that were typed for each model, while another model is selected.

import { findGalleryModel } from "./setup.js";

/** @import {Json} from "./setup.js" */
/** @typedef {{name: string, prior?: Json, trueValue?: string | number, isTyped?: boolean}} RowState */

export class PriorMemory {
  /** `gallery` has the rows by gallery model. All of the user's own models share `latest`, the
   * rows of the last one, and `earlier`, those that were typed for any before it.
   * @type {{gallery: Record<string, RowState[]>, latest: RowState[], earlier: RowState[]}} */
  state = { gallery: {}, latest: [], earlier: [] };

  /** @param {Json} model @param {RowState[]} rows */
  storeRows(model, rows) {
    const typedRows = rows.filter(({ isTyped }) => isTyped);
    if (!findGalleryModel(model.id)) {
      const earlierRows = [...this.state.latest, ...this.state.earlier];
      this.state.earlier = earlierRows.filter(({ name }, index) => earlierRows.findIndex((row) => row.name === name) === index);
      this.state.latest = typedRows;
    } else if (typedRows.length) this.state.gallery[model.id] = rows;
  }

  /** Returns the rows to show for `model`: its defaults, replaced by what was typed.
   * @param {Json} model @param {RowState[]} defaultRows @param {Json} previousModel @returns {RowState[]} */
  findRows(model, defaultRows, previousModel) {
    if (findGalleryModel(model.id)) return this.state.gallery[model.id] ?? defaultRows;
    const { latest, earlier, gallery } = this.state;
    const parameters = /** @type {string[]} */ (model.parameters);
    // A model that shares a parameter with the last one is a revision of it, and keeps all rows.
    const isRevision = !parameters.length || latest.some(({ name }) => parameters.includes(name));
    const galleryRows = (gallery[previousModel.id] ?? []).filter(({ isTyped }) => isTyped).map((row) => ({ ...row, trueValue: "" }));
    const knownRows = [...latest, ...(model.kind === "petab" ? [] : [...earlier, ...galleryRows]), ...defaultRows];
    const names = new Set([...(isRevision && model.kind !== "petab" ? latest.map(({ name }) => name) : []), ...parameters]);
    return [...names].map((name) => knownRows.find((row) => row.name === name) ?? { name });
  }
}
