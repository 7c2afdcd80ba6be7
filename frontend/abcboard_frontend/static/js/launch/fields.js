// Builds form controls from JSON schemas, so that the form duplicates no field or default.

import { createElement } from "../dom.js";
import { parseNumber, splitNumberList } from "../numbers.js";
import { createCollectionControl } from "./collections.js";
import { formSetup } from "./setup.js";

/** @import {Json} from "./setup.js" */
/** @typedef {{element: HTMLElement, getValue: () => any}} Control */

/** @param {string} name */
export function formatLabel(name) {
  const label = name.replace("log_", "log-").replaceAll("_", " ");
  return name.length === 1 ? name : label[0].toUpperCase() + label.slice(1);
}

/** Resolves a schema's $ref, and unwraps the anyOf of a nullable type.
 * @param {Json} schema @returns {Json} */
export function resolveSchema({ $ref, anyOf, ...keywords }) {
  if ($ref) return { ...formSetup.specSchema.$defs[$ref.split("/").pop()], ...keywords };
  return anyOf ? { ...resolveSchema(anyOf[0]), ...keywords } : keywords;
}

/** @param {[value: string, label: string][]} choices @param {string} selectedValue */
export function createOptions(choices, selectedValue) {
  return choices.map(([value, label]) => createElement("option", { value, selected: value === selectedValue }, label));
}

/** @param {string} key @param {Json} schema @param {any} value @returns {Control} */
function createControl(key, schema, value) {
  const initialValue = value ?? schema.default;
  const title = schema.description;
  const collection = createCollectionControl(key, formatLabel(key), schema, initialValue);
  if (collection) return collection;
  if (schema.discriminator) {
    const union = createUnionControl(schema, initialValue, formatLabel(key), true);
    return { ...union, element: createElement("div", { class: "fields wide", "data-key": key, title }, union.element) };
  }
  if (schema.properties) {
    const group = createObjectControl(schema, initialValue ?? {});
    const getValue = () => (Object.keys(group.getValue()).length ? group.getValue() : undefined);
    const legend = createElement("legend", {}, `${formatLabel(key)} `, createElement("span", { class: "hint" }, title));
    return { element: createElement("fieldset", { "data-key": key }, legend, group.element), getValue };
  }
  if (schema.type === "boolean") {
    const checkbox = createElement("input", { type: "checkbox", "data-key": key, checked: initialValue });
    const getValue = () => checkbox.checked || (schema.default === null ? undefined : false);
    return { element: createElement("label", { class: "check", title }, checkbox, formatLabel(key)), getValue };
  }
  const input = schema.enum
    ? createEnumSelect(schema, initialValue)
    : createElement("input", { value: [initialValue ?? []].flat().join(", ") });
  input.dataset.key = key;
  /** @param {Json} scalarSchema @param {string} text */
  const parseScalar = (scalarSchema, text) => (scalarSchema.type === "string" ? text.trim() || undefined : parseNumber(text, scalarSchema.type === "integer"));
  const getValue = () =>
    schema.type === "array" && input.value.trim()
      ? (schema.items.type === "string" ? input.value.split(",") : splitNumberList(input.value)).map((item) => parseScalar(schema.items, item))
      : parseScalar(schema, input.value);
  return { element: createElement("label", { class: "field", title }, formatLabel(key), input), getValue };
}

/** @param {Json} schema @param {string} initialValue */
function createEnumSelect(schema, initialValue) {
  const choices = schema.enum.map((/** @type {string} */ name) => [name, formatLabel(name)]);
  return createElement("select", {}, ...createOptions(schema.default ? choices : [["", "Automatic"], ...choices], initialValue));
}

/** Creates a control for the properties `keys` of an object. Its value omits empty inputs.
 * @param {Json} schema @param {Json} initialValues @param {string[]} [keys] @returns {Control} */
export function createObjectControl(schema, initialValues, keys = Object.keys(schema.properties)) {
  const controls = keys
    .filter((key) => !("const" in schema.properties[key]))
    .map((key) => ({ key, ...createControl(key, resolveSchema(schema.properties[key]), initialValues[key]) }));
  const getEntries = () => controls.map(({ key, getValue }) => [key, getValue()]);
  return {
    element: createElement("div", { class: "fields" }, ...controls.map(({ element }) => element)),
    getValue: () => Object.fromEntries(getEntries().filter(([, value]) => value !== undefined)),
  };
}

/** Creates a control for a union discriminated by `kind`: a select, and the selected variant's inputs.
 * @param {Json} schema @param {Json | null | undefined} initialValue @param {string} label
 * @param {boolean} [isOptional] */
export function createUnionControl(schema, initialValue, label, isOptional = false) {
  /** @type {Map<string, Json>} */
  const variants = new Map(schema.oneOf.map(resolveSchema).map((/** @type {Json} */ variant) => [variant.properties.kind.const, variant]));
  /** @type {[string, string][]} */
  const choices = [...variants.keys()].map((kind) => [kind, formSetup.distanceTitles[kind] ?? formatLabel(kind)]);
  if (isOptional) choices.unshift(["", "None"]);
  const kindSelect = createElement("select", {}, ...createOptions(choices, initialValue?.kind));
  const variantContainer = createElement("div", { class: "kind" });
  /** @type {Control} */
  let variantControl;
  /** @param {Json} values */
  function renderVariant(values) {
    variantControl = createObjectControl(variants.get(kindSelect.value) ?? { properties: {} }, values);
    kindSelect.title = variants.get(kindSelect.value)?.description ?? "";
    variantContainer.replaceChildren(variantControl.element);
  }
  renderVariant(initialValue ?? {});
  kindSelect.addEventListener("input", () => renderVariant(variantControl.getValue()));
  return {
    element: createElement("div", { class: "kind" }, createElement("label", { class: "field" }, label, kindSelect), variantContainer),
    getValue: () => (kindSelect.value ? { kind: kindSelect.value, ...variantControl.getValue() } : undefined),
    kindSelect,
    variantContainer,
  };
}
