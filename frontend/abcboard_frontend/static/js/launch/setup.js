// The form's configuration, which build_form_setup in launch.py embeds in the page.

import { getElement } from "../dom.js";

/** @typedef {Record<string, any>} Json */

/** @type {{specSchema: Json, readOptionsSchema: Json, distanceTitles: Record<string, string>,
 *   pointCloudDistances: string[], simulationsPerParticle: number, neuralBudget: number,
 *   importanceBudget: number, importancePopulation: number, gallery: Record<string, Json>,
 *   modelTemplates: Record<string, string>}} */
export const formSetup = JSON.parse(getElement("#form-setup").textContent ?? "");

/** @param {string} id @returns {Json | undefined} */
export function findGalleryModel(id) {
  return Object.hasOwn(formSetup.gallery, id) ? formSetup.gallery[id] : undefined;
}
