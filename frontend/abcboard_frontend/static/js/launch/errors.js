// Shows the server's validation errors under the labels that the form uses.

import { getFieldErrors } from "../api.js";
import { getElement, setNotice } from "../dom.js";
import { formatLabel } from "./fields.js";

/** @type {Record<string, string>} */
const SECTION_LABELS = { dataset: "Data", datasets: "Data", split_by: "One run for each", distances: "Distance", stop: "Stop rules", epsilon: "Threshold schedule" };

const form = getElement("#launch");
const errorNotice = getElement("#launch-error");

/** Joins the data-key attributes of `element` and its ancestors into a path such as priors.g.low.
 * @param {Element} element */
function getFieldPath(element) {
  const keys = [];
  for (let keyed = element.closest("[data-key]"); keyed; keyed = keyed.parentElement?.closest("[data-key]") ?? null) {
    keys.unshift(keyed.getAttribute("data-key"));
  }
  return keys.join(".");
}

/** Returns the element of the API path `field`, if the form has one. @param {string} field */
function findFieldElement(field) {
  // A single run's spec has `distance` where a comparison's has `distances.0`.
  const path = field.replace(/^distance\b/, "distances.0").replace(/^noise\b/, "distances.0.noise");
  const elements = [...form.querySelectorAll("[data-key]")];
  return elements.find((element) => getFieldPath(element) === path) ?? elements.find((element) => element.matches("input") && path.startsWith(`${getFieldPath(element)}.`));
}

/** Returns a label such as "Prior of g, Low". @param {string} field @param {Element | undefined} element */
function formatFieldLabel(field, element) {
  const [, candidate, path] = field.match(/^(?:candidates\.(\d+)\.?)?(.*)/s) ?? [];
  const [section, ...keys] = path.split(".");
  const prefix = candidate ? [`Model ${Number(candidate) + 1}`] : [];
  if (section === "true_values") return `True value of ${keys.join(".")}`;
  const inputLabel = element?.matches("input, select") ? element.closest("label")?.textContent && formatLabel(element.getAttribute("data-key") ?? "") : "";
  const priorLabel = element?.closest(".prior")?.ariaLabel;
  if (priorLabel) return [...prefix, priorLabel, inputLabel].filter(Boolean).join(", ");
  if (inputLabel && !/^(distances?|noise)$/.test(section)) return inputLabel;
  const labels = keys.map((key) => (/^\d+$/.test(key) ? ` ${Number(key) + 1}` : `, ${formatLabel(key)}`));
  return [...prefix, section && (SECTION_LABELS[section] ?? formatLabel(section)) + labels.join("")].filter(Boolean).join(", ");
}

/** Rewords Pydantic's messages. @param {string} message */
export function formatFieldMessage(message) {
  if (message.startsWith("Input should be a valid number")) return "enter a number, with a point for decimals, as in 0.5 or 1500";
  if (message.startsWith("Input should be a valid integer")) return "enter a whole number";
  return message === "Field required" ? "this is required" : message.replace(/^Input should/, "it must");
}

/** Shows `error` and marks the inputs that it names. Without one, it clears both. @param {unknown} [error] */
export function showFormError(error) {
  for (const input of form.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
  const lines = getFieldErrors(error).map(({ field, message }) => {
    const element = findFieldElement(field);
    if (element?.matches("input, select")) element.ariaInvalid = "true";
    element?.closest("details")?.setAttribute("open", "");
    return [formatFieldLabel(field, element), formatFieldMessage(message)].filter(Boolean).join(": ");
  });
  setNotice(errorNotice, lines.join("\n") || error);
  form.querySelector("[aria-invalid]")?.scrollIntoView({ block: "nearest" });
}
