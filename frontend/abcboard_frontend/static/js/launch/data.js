// The data set selector: upload, preview and column roles.

import { callApi } from "../api.js";
import { createElement, getElement, setNotice } from "../dom.js";
import { drawFigure } from "../figure.js";
import { createObjectControl, createOptions } from "./fields.js";
import { findGalleryModel, formSetup } from "./setup.js";
import { enqueueTask } from "./task_queue.js";

/** @import {Json} from "./setup.js" */

/** @type {[string, string][]} */
const ROLES = [["fitted", "Fitted"], ["design", "Design"], ["ignored", "Ignored"]];

const datasetSelect = getElement("#dataset", HTMLSelectElement);
const readOptionsDetails = getElement("#reading", HTMLDetailsElement);
const errorNotice = getElement("#data-error");
const previewContainer = getElement("#data-preview");
const splitSelect = getElement("#split-by", HTMLSelectElement);
const figureContainer = getElement("#data-figure");

/** @param {Json} metadata @returns {[string, string]} */
function formatOption({ id, name, columns, design, ignored, rows, created }) {
  const fittedColumns = columns.filter((/** @type {string} */ column) => !design.includes(column) && !ignored.includes(column));
  const time = new Date(created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return [id, `${name}: ${rows} × ${fittedColumns.slice(0, 4).join(", ")}${fittedColumns.length > 4 ? ", …" : ""} (${time})`];
}

export class DatasetSelector {
  /** The selected data set, with its preview; null for the model's observed(). */
  dataset = /** @type {Json | null} */ (null);
  /** The data sets that were uploaded with it, which each get their own runs. @type {{id: string, name: string}[]} */
  otherDatasets = [];
  /** @type {File[]} */
  #files = [];
  #readOptionsControl = createObjectControl(formSetup.readOptionsSchema, {});
  #onChange;

  /** @param {(previousId: string | undefined) => void} onChange Called with the id of the previous data set. */
  constructor(onChange) {
    this.#onChange = onChange;
    const fileInput = getElement("#data-file", HTMLInputElement);
    const [pasteSection, pasteButton] = [getElement("#paste"), getElement("#show-paste")];
    const pasteInput = getElement("#pasted", HTMLTextAreaElement);
    datasetSelect.addEventListener("change", () => {
      const id = datasetSelect.value;
      this.#changeDataset(async () => ((this.otherDatasets = []), id));
    });
    fileInput.addEventListener("change", () => {
      if (fileInput.files?.[0]) this.#readFiles([...fileInput.files]);
      fileInput.value = "";
    });
    pasteButton.addEventListener("click", () => {
      pasteButton.ariaExpanded = String(!pasteSection.toggleAttribute("hidden"));
      pasteInput.focus();
    });
    getElement("#use-pasted").addEventListener("click", () => this.#readFiles([new File([pasteInput.value], "pasted")]));
    getElement("#read-again").addEventListener("click", () => this.#changeDataset(() => this.#uploadFiles()));
  }

  /** @param {string | null} id */
  async loadDataset(id) {
    const [dataset, uploadedDatasets] = await Promise.all([id ? callApi(`datasets/${encodeURIComponent(id)}`) : null, callApi("datasets")]);
    /** @type {[string, string][]} */
    const galleryChoices = Object.values(formSetup.gallery).map(({ name, title }) => [name, `${title} example`]);
    datasetSelect.replaceChildren(
      createElement("option", { value: "" }, "None: data from the model file"),
      uploadedDatasets.length ? createElement("optgroup", { label: "Yours" }, ...createOptions(uploadedDatasets.map(formatOption), id ?? "")) : "",
      createElement("optgroup", { label: "Gallery" }, ...createOptions(galleryChoices, id ?? "")),
    );
    this.dataset = dataset;
    setNotice(errorNotice);
    if (!dataset) this.otherDatasets = [];
    this.#renderMultipleRuns();
    figureContainer.hidden = !dataset;
    const placeholder = "Upload or paste a table (CSV, TSV, Excel) or arrays (.npy, .npz), unless the model defines observed().";
    previewContainer.replaceChildren(...(dataset ? this.#renderPreview(dataset) : [createElement("p", { class: "empty" }, placeholder)]));
    if (dataset) this.#drawDataset(dataset.id).catch((error) => setNotice(errorNotice, error));
  }

  /** Offers to split the table by a column, or lists the files that were uploaded together. */
  #renderMultipleRuns() {
    const { dataset, otherDatasets } = this;
    const isSplittable = dataset && !otherDatasets.length && dataset.columns.length > 1 && !findGalleryModel(dataset.id);
    /** @type {[string, string][]} */
    const choices = isSplittable ? dataset.columns.map((/** @type {string} */ name) => [name, `Each value of ${name}`]) : [];
    splitSelect.replaceChildren(...createOptions([["", "The whole table"], ...choices], splitSelect.value));
    getElement("#split").hidden = !isSplittable;
    const names = [dataset?.name, ...otherDatasets.map(({ name }) => name)];
    setNotice(getElement("#other-datasets"), otherDatasets.length ? `Each of these gets its own run, with the column roles below: ${names.join(", ")}.` : "");
  }

  getState() {
    return { id: this.dataset?.id ?? null, otherDatasets: this.otherDatasets, splitBy: splitSelect.value };
  }

  /** @param {Json} state A result of getState. */
  async restoreState({ id, otherDatasets, splitBy }) {
    this.otherDatasets = otherDatasets;
    await this.loadDataset(id);
    splitSelect.value = splitBy;
  }

  /** Returns the spec's fields for the data. @returns {Promise<Json>} */
  async readSpec() {
    const { dataset, otherDatasets } = this;
    if (!dataset || !otherDatasets.length) return { dataset: dataset?.id, split_by: splitSelect.value || undefined };
    const body = { design: dataset.design, ignored: dataset.ignored };
    const assignRoles = (/** @type {{id: string, name: string}} */ { id, name }) =>
      callApi(`datasets/${id}/columns`, { body }).catch((error) => Promise.reject(new Error(`${name}: ${error.message}`)));
    return { datasets: [dataset, ...(await Promise.all(otherDatasets.map(assignRoles)))].map(({ id }) => id) };
  }

  /** @param {string} id */
  async #drawDataset(id) {
    const figure = await callApi(`datasets/${id}/figure`, { query: { width: figureContainer.clientWidth } });
    if (this.dataset?.id === id) await drawFigure(figureContainer, figure, id);
  }

  /** @param {() => Promise<string>} resolveId */
  #changeDataset(resolveId) {
    return enqueueTask(async () => {
      const previousId = this.dataset?.id;
      try {
        await this.loadDataset(await resolveId());
        this.#onChange(previousId);
      } catch (error) {
        await this.loadDataset(this.dataset?.id ?? null).catch(() => {});
        if (this.dataset?.id !== previousId) this.#onChange(previousId);
        throw error;
      }
    }).catch((error) => setNotice(errorNotice, error));
  }

  /** @param {File[]} files */
  #readFiles(files) {
    [this.#files, this.#readOptionsControl] = [files, createObjectControl(formSetup.readOptionsSchema, {})];
    getElement("#reading-fields").replaceChildren(this.#readOptionsControl.element);
    this.#changeDataset(() => this.#uploadFiles());
  }

  /** Returns the first file's id. A rejected file clears the selection, so that the previous data
   * set is not fitted by mistake. */
  async #uploadFiles() {
    readOptionsDetails.hidden = false;
    const datasets = [];
    for (const file of this.#files) {
      const body = new FormData();
      body.set("file", file);
      for (const [key, value] of Object.entries(this.#readOptionsControl.getValue())) {
        for (const item of [value].flat()) body.append(key, item);
      }
      try {
        const { id, name } = await callApi("datasets", { body });
        datasets.push({ id, name });
      } catch (error) {
        [this.dataset, readOptionsDetails.open] = [null, true];
        throw this.#files.length > 1 ? new Error(`${file.name}: ${Object(error).message}`) : error;
      }
    }
    [readOptionsDetails.open, this.otherDatasets] = [false, datasets.slice(1)];
    return datasets[0].id;
  }

  /** @param {string} column @param {string} role */
  async #assignRole(column, role) {
    await this.#changeDataset(async () => {
      const { id, design, ignored } = this.dataset ?? {};
      /** @param {string[]} names @param {string} listRole */
      const updateNames = (names, listRole) => [...names.filter((name) => name !== column), ...(role === listRole ? [column] : [])];
      const body = { design: updateNames(design, "design"), ignored: updateNames(ignored, "ignored") };
      return (await callApi(`datasets/${id}/columns`, { body })).id;
    });
    previewContainer.querySelectorAll("select")[this.dataset?.columns.indexOf(column)]?.focus();
  }

  /** @param {Json} dataset */
  #renderPreview({ id, preview: columnPreviews, design, ignored, rows, notes }) {
    const columns = /** @type {Json[]} */ (columnPreviews);
    /** @param {string} name */
    const getRole = (name) => (design.includes(name) ? "design" : ignored.includes(name) ? "ignored" : "fitted");
    const headers = columns.map(({ name, shape, text }) => {
      const onchange = (/** @type {any} */ { target }) => this.#assignRole(name, target.value);
      const roles = ROLES.filter(([role]) => !text || role !== "fitted");
      const roleSelect = createElement("select", { "aria-label": `Use of ${name}`, onchange }, ...createOptions(roles, getRole(name)));
      return createElement("th", { scope: "col" }, createElement("div", {}, shape.length > 1 ? `${name} (${shape.join(" × ")})` : name), roleSelect);
    });
    /** @param {number | string | null | undefined} value */
    const renderCell = (value) => createElement("td", { class: value === null && "muted" }, value === null ? "empty" : String(typeof value === "number" ? Number(value.toPrecision(10)) : (value ?? "")));
    const tableRows = Array.from({ length: Math.min(rows, 4) }, (_, row) => createElement("tr", {}, ...columns.map(({ head }) => renderCell(head[row]))));
    const missingCount = columns.reduce((sum, column) => sum + (getRole(column.name) === "ignored" ? 0 : column.empty_cells), 0);
    const fittedColumns = columns.filter(({ name }) => getRole(name) === "fitted");
    const designCandidates = fittedColumns.length > 1 && !findGalleryModel(id) ? fittedColumns.filter((column) => column.like_design).slice(0, 3) : [];
    return [
      createElement("div", { class: "scroll" }, createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...headers)), createElement("tbody", {}, ...tableRows))),
      createElement("p", { class: "hint" }, `${rows.toLocaleString("en")} row${rows > 1 ? "s" : ""}${missingCount ? `, ${missingCount} empty cell(s)` : ""}. The model can read a design column (times, doses, labels), but it is not fitted.`),
      ...designCandidates.map(({ name }) =>
        createElement(
          "p",
          { class: "notice row spread" },
          `${name} looks like a design column.`,
          createElement("button", { type: "button", class: "small", onclick: () => this.#assignRole(name, "design") }, `Do not fit ${name}`),
        ),
      ),
      notes.length ? createElement("ul", { class: "hint" }, ...notes.map((/** @type {string} */ note) => createElement("li", {}, note))) : "",
    ];
  }
}
