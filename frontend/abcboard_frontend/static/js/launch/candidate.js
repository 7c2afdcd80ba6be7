// The selector of one candidate model: from the gallery, an upload or the editor.

import { callApi, getFieldErrors } from "../api.js";
import { createElement, setNotice, showToast } from "../dom.js";
import { CommandFields } from "./command.js";
import { highlightPython, openEditor } from "./editor.js";
import { createOptions } from "./fields.js";
import { PriorMemory } from "./prior_memory.js";
import { PriorList } from "./priors.js";
import { findGalleryModel, formSetup } from "./setup.js";
import { enqueueTask } from "./task_queue.js";

/** @import {Json} from "./setup.js" */

/** @param {Json} model */
export function formatModelLabel({ id, name, version }) {
  return findGalleryModel(id)?.title ?? (version > 1 ? `${name} v${version}` : name);
}

/** @param {string} label @param {() => unknown} onclick */
function createButton(label, onclick) {
  return createElement("button", { type: "button", onclick }, label);
}

export class CandidateSelector {
  /** @type {Json} */
  model = { id: "" };
  priorList = new PriorList();
  priorMemory = new PriorMemory();
  /** When this candidate last opened the editor. */
  editedAtMs = 0;
  /** @type {HTMLSelectElement} */
  #modelSelect = createElement("select", { "aria-label": "Model", onchange: () => this.#selectModel(this.#modelSelect.value) });
  #fileInput = createElement("input", {
    type: "file",
    multiple: true,
    class: "visually-hidden",
    "aria-label": "Upload a model: a Python file, a notebook or a zipped directory, or the files of a PEtab problem or of a program",
    onchange: () => this.#uploadFile(),
  });
  #description = createElement("p", { class: "hint" });
  #codeBlock = createElement("pre", { tabindex: 0 });
  #errorNotice = createElement("p", { class: "notice error prose", role: "alert", hidden: true });
  #entryInput = createElement("input", { "aria-label": "Entry file", placeholder: "main.py or main.py:function" });
  #entryRow = createElement("div", { class: "row", hidden: true }, this.#entryInput, createButton("Use this entry", () => this.#uploadArchive()));
  #commandFields = new CommandFields(() => this.#uploadArchive());
  /** @type {File[]} */
  #files = [];
  #onModelChange;

  /** @param {(candidate: CandidateSelector, previousModel: Json, isNewVersion: boolean) => Promise<void>} onModelChange
   * @param {(candidate: CandidateSelector) => void} onRemove */
  constructor(onModelChange, onRemove) {
    this.#onModelChange = onModelChange;
    this.removeButton = createElement("button", { type: "button", class: "quiet small", "aria-label": "Remove this model", onclick: () => onRemove(this) }, "✕");
    const toolbar = createElement(
      "div",
      { class: "row picker" },
      this.#modelSelect,
      createElement("label", { class: "button upload" }, "Upload", this.#fileInput),
      createButton("Write", () => this.#writeModel()),
      createButton("Edit", () => this.#editModel()),
      this.removeButton,
    );
    this.sourceDetails = createElement("details", { open: true }, createElement("summary", { class: "hint" }, "Source"), this.#codeBlock);
    this.element = createElement("div", { class: "candidate stack tight" }, toolbar, this.#errorNotice, this.#entryRow, this.#commandFields.element, this.#description, this.sourceDetails);
  }

  /** @param {string} modelId */
  async loadModel(modelId) {
    const [model, uploadedModels] = await Promise.all([callApi(`models/${encodeURIComponent(modelId)}`), callApi("models")]);
    this.model = model;
    /** @param {string} label @param {Json[]} models */
    const createOptionGroup = (label, models) =>
      models.length ? createElement("optgroup", { label }, ...createOptions(models.map((model) => [model.id, formatModelLabel(model)]), modelId)) : "";
    const galleryModels = Object.keys(formSetup.gallery).map((id) => ({ id }));
    this.#modelSelect.replaceChildren(createOptionGroup("Yours", uploadedModels), createOptionGroup("Gallery", galleryModels));
    const { file, files, defines, source } = this.model;
    const sentences = [
      files.length > 1 && `${file} and ${files.length - 1} more file(s).`,
      defines.length > 0 && !this.model.is_script && `Defines ${defines.join(", ")}.`,
    ];
    this.#description.textContent = findGalleryModel(modelId)?.description ?? sentences.filter(Boolean).join(" ");
    this.#codeBlock.replaceChildren(highlightPython(source));
    this.#entryRow.hidden = this.#commandFields.element.hidden = true;
    setNotice(this.#errorNotice);
  }

  /** @param {() => Json | Promise<Json>} resolveModel
   * @param {boolean} [isNewVersion] By default, true for an upload with the previous model's name. */
  #changeModel(resolveModel, isNewVersion) {
    return enqueueTask(async () => {
      const previousModel = this.model;
      const { id } = await resolveModel();
      await this.loadModel(id);
      await this.#onModelChange(this, previousModel, isNewVersion ?? (this.model.name === previousModel.name && ![id, previousModel.id].some(findGalleryModel)));
    });
  }

  /** @param {string} id */
  #selectModel(id) {
    this.#changeModel(() => ({ id })).catch((error) => {
      this.#modelSelect.value = this.model.id;
      showToast(error);
    });
  }

  /** Opens the editor. Saving selects the model, as a new version if `file` has a base.
   * @param {import("./editor.js").ModelFile} file @param {unknown} [error] */
  openFile(file, error) {
    this.editedAtMs = Date.now();
    openEditor(file, (model) => this.#changeModel(() => model, file.base ? true : undefined), error);
  }

  #writeModel() {
    const [source] = Object.values(formSetup.modelTemplates);
    this.openFile({ name: "my model", source });
  }

  #editModel() {
    const { id, name, source, function: entry } = this.model;
    this.openFile({ name: findGalleryModel(id) ? `my ${name}` : name, source, entry, base: id });
  }

  /** @returns {Promise<void>} */
  async #uploadFile() {
    const files = [...(this.#fileInput.files ?? [])];
    const [file] = files;
    if (!file) return;
    this.#fileInput.value = "";
    if (files.length > 1 || !/\.(py|ipynb)$/i.test(file.name)) {
      [this.#files, this.#entryInput.value, this.#commandFields.element.hidden] = [files, "", true];
      return this.#uploadArchive();
    }
    const modelFile = { name: file.name.replace(/\.(py|ipynb)$/i, ""), source: "" };
    await this.#changeModel(async () => {
      modelFile.source = await file.text();
      if (modelFile.source.includes("\uFFFD")) throw new Error("The file is not in UTF-8. Correct the characters that show as \uFFFD.");
      return callApi("models", { body: modelFile });
    }).catch((error) => this.openFile(modelFile, error));
  }

  async #uploadArchive() {
    const body = new FormData();
    const isZip = this.#files.length === 1 && /\.zip$/i.test(this.#files[0].name);
    for (const file of this.#files) body.append(isZip ? "file" : "files", file);
    this.#commandFields.appendTo(body);
    body.set("entry", this.#entryInput.value);
    try {
      await this.#changeModel(() => callApi(isZip ? "models/archive" : "models/files", { body }));
    } catch (error) {
      setNotice(this.#errorNotice, error);
      this.#entryRow.hidden = !getFieldErrors(error).some(({ field }) => field === "entry");
      this.#commandFields.element.hidden = !getFieldErrors(error).some(({ field }) => ["command", "build"].includes(field));
    }
  }
}
