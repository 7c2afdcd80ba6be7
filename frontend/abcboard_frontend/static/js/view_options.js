// View options are stored in the URL's query string, so that a link reproduces the view.

import { getElement, getElements } from "./dom.js";

/** @param {string} name */
export const getViewOption = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** Updates the query string and dispatches "viewchange". An empty value restores the default.
 * @param {Record<string, string>} options */
export function setViewOptions(options) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(options)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url);
  document.dispatchEvent(new Event("viewchange"));
}

const getViewControls = () =>
  getElements("[data-view]").filter(
    (control) => control instanceof HTMLInputElement || control instanceof HTMLSelectElement,
  );

/** Sets each data-view control to the query parameter of the same name. */
export function syncViewControls() {
  for (const control of getViewControls()) {
    const value = getViewOption(control.name);
    if (control.type === "radio") Object.assign(control, { checked: control.value === value });
    else if (value && value !== control.value) control.value = value;
  }
}

/** Binds the data-view controls to the query string.
 * @param {Record<string, string>} [extraOptions] Also set whenever a control changes. */
export function bindViewControls(extraOptions = {}) {
  syncViewControls();
  for (const control of getViewControls()) {
    control.addEventListener("input", () => setViewOptions({ ...extraOptions, [control.name]: control.value }));
  }
}

/** Binds the pair plot's axis selects. Selecting the other axis's parameter swaps the two. */
export function bindAxisSelects() {
  const [xSelect, ySelect] = getElements("[data-axis]").filter((select) => select instanceof HTMLSelectElement);
  if (!xSelect || !ySelect) return;
  for (const select of [xSelect, ySelect]) {
    const name = getViewOption(select.name);
    if (name && ![...select.options].some(({ value }) => value === name)) select.add(new Option(name, name));
    select.value = name || select.value;
  }
  let axes = { x: xSelect.value, y: ySelect.value };
  // The page is rendered with the parameters alone. The figure also names the derived quantities.
  const figure = /** @type {Plot} */ (getElement("[data-name=pair]"));
  figure.addEventListener("loaded", () => {
    const names = /** @type {string[] | undefined} */ (figure.layout?.meta?.names);
    if (!names || names.join("\n") === [...xSelect.options].map(({ value }) => value).join("\n")) return;
    for (const select of [xSelect, ySelect]) {
      const selectedName = getViewOption(select.name) || select.value;
      select.replaceChildren(...names.map((name) => new Option(name, name, false, name === selectedName)));
    }
    axes = { x: xSelect.value, y: ySelect.value };
    getElement("#axes").hidden = names.length <= 2;
  });
  for (const select of [xSelect, ySelect]) {
    select.addEventListener("input", () => {
      if (xSelect.value === ySelect.value) [xSelect.value, ySelect.value] = [axes.y, axes.x];
      axes = { x: xSelect.value, y: ySelect.value };
      setViewOptions(axes);
    });
  }
}
