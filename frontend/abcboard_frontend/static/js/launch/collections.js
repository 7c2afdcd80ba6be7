// Controls for the fields that hold several values: a mapping, a list of objects, or a noise model.

import { createElement } from "../dom.js";
import { parseNumber } from "../numbers.js";
import { createObjectControl, createUnionControl, resolveSchema } from "./fields.js";

/** @import {Control} from "./fields.js" */
/** @import {Json} from "./setup.js" */

/** Returns a control for `schema`, or null if it is not such a collection.
 * @param {string} key @param {string} label @param {Json} schema @param {any} value @returns {Control | null} */
export function createCollectionControl(key, label, schema, value) {
  if (key === "noise") return createNoiseControl(schema, value);
  if (schema.type === "object" && !schema.properties) return createMappingControl(key, label, schema, value ?? {});
  if (!schema.items?.$ref) return null;
  const itemSchema = resolveSchema(schema.items);
  const createItem = (/** @type {Json} */ item = { distance: { kind: "euclidean" } }) => createObjectControl(itemSchema, item);
  const list = createListControl(value ?? [undefined, undefined], createItem, "term");
  list.element.dataset.key = key;
  return list;
}

/** Numbers by name, typed as "c=2, scale=3".
 * @param {string} key @param {string} label @param {Json} schema @param {Json} value @returns {Control} */
function createMappingControl(key, label, schema, value) {
  const text = Object.entries(value).map(([name, item]) => `${name}=${[item].flat().join(" ")}`);
  const input = createElement("input", { value: text.join(", "), placeholder: "name=value, …", "data-key": key });
  /** @param {string} entry */
  const parseEntry = (entry) => {
    const [name, ...rest] = entry.split(/[=:]/);
    const numbers = rest.join("=").trim().split(/\s+/).map((item) => parseNumber(item) ?? "");
    return [name.trim(), numbers.length > 1 ? numbers : numbers[0]];
  };
  return {
    element: createElement("label", { class: "field", style: "flex: 1 1 12rem", title: schema.description }, label, input),
    getValue: () => Object.fromEntries(input.value.split(",").filter((entry) => entry.trim()).map(parseEntry)),
  };
}

/** @param {any[]} values @param {(value?: any) => Control} createItem @param {string} itemName @returns {Control} */
function createListControl(values, createItem, itemName) {
  /** @type {Map<Element, Control>} */
  const items = new Map();
  const container = createElement("div", { class: "stack tight" });
  const numberRows = () => [...container.children].forEach((row, index) => row.setAttribute("data-key", String(index)));
  const notifyChange = () => {
    numberRows();
    container.dispatchEvent(new Event("input", { bubbles: true }));
  };
  /** @param {any} [value] */
  function addItem(value) {
    const control = createItem(value);
    const removeItem = () => {
      items.delete(row);
      row.remove();
      notifyChange();
    };
    const removeButton = createElement("button", { type: "button", class: "quiet small", "aria-label": `Remove this ${itemName}`, onclick: removeItem }, "✕");
    const row = createElement("div", { class: "list-item" }, control.element, removeButton);
    items.set(row, control);
    container.append(row);
  }
  for (const value of values) addItem(value);
  numberRows();
  const addButton = createElement("button", { type: "button", class: "small", onclick: () => (addItem(), notifyChange()) }, `Add a ${itemName}`);
  return {
    element: createElement("div", { class: "wide stack tight" }, container, createElement("div", {}, addButton)),
    getValue: () => [...items.values()].map(({ getValue }) => getValue()),
  };
}

/** One noise model for all columns, or a list of them by column.
 * @param {Json} schema @param {Json | null | undefined} value @returns {Control} */
function createNoiseControl(schema, value) {
  const isByColumn = Boolean(value) && typeof value?.kind !== "string";
  const single = createUnionControl(schema, isByColumn ? null : value, "Noise", true);
  const singleElement = createElement("div", { class: "fields wide", "data-key": "noise" }, single.element);
  const createColumnRow = (/** @type {[string, Json?]} */ [column, noise] = [""]) => {
    const input = createElement("input", { value: column });
    const control = createUnionControl(schema, noise, "Noise");
    return {
      element: createElement("div", { class: "fields" }, createElement("label", { class: "field" }, "Column", input), control.element),
      getValue: () => [input.value.trim(), control.getValue()],
    };
  };
  const columns = createListControl(isByColumn && value ? Object.entries(value) : [undefined, undefined], createColumnRow, "column");
  /** @type {HTMLInputElement} */
  const checkbox = createElement("input", { type: "checkbox", checked: isByColumn, oninput: () => renderMode() });
  const renderMode = () => (columns.element.hidden = !(singleElement.hidden = checkbox.checked));
  renderMode();
  const hint = createElement("p", { class: "hint" }, "Type a number, a column of the data, or the name of a parameter, which then needs a prior. The model returns values without this noise.");
  const toggle = createElement("label", { class: "check" }, checkbox, "A noise model for each column");
  return {
    element: createElement("div", { class: "wide stack tight" }, singleElement, columns.element, toggle, hint),
    getValue: () => (checkbox.checked ? Object.fromEntries(columns.getValue()) : single.getValue()),
  };
}
