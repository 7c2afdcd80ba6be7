// The model editor: a transparent textarea over a syntax-highlighted copy of its text.

import { callApi, getFieldErrors } from "../api.js";
import { createElement, getElement, runWithBusyState, setNotice } from "../dom.js";
import { createOptions } from "./fields.js";
import { formSetup } from "./setup.js";

/** @import {Json} from "./setup.js" */
/** @typedef {{name: string, source: string, entry?: string | null, base?: string}} ModelFile */

const MAX_HIGHLIGHTED_LENGTH = 100_000;
const TOKEN_PATTERN = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/,
    /\b(?<keyword>and|as|assert|break|class|continue|def|elif|else|except|False|finally|for|from|global|if|import|in|is|lambda|None|not|or|pass|raise|return|True|try|while|with|yield)\b/,
    /\b(?<number>\d[\w.]*)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

const dialog = getElement("#editor", HTMLDialogElement);
const textarea = getElement("#editor-source", HTMLTextAreaElement);
const nameInput = getElement("#editor-name", HTMLInputElement);
const entryInput = getElement("#editor-entry", HTMLInputElement);
const templateSelect = getElement("#editor-template", HTMLSelectElement);
const highlightLayer = getElement("#editor-highlight");
const lineNumbers = getElement("#editor-lines");
const errorNotice = getElement("#editor-error");
const saveButton = getElement("#editor-save");

/** The unsaved changes of each file that was opened, by the file as JSON. @type {Record<string, ModelFile>} */
let unsavedFiles = {};
let openedFile = /** @type {ModelFile | undefined} */ (undefined);
let saveCallback = (/** @type {Json} */ _model) => Promise.resolve();

/** Returns `code` as a fragment with a span around each token.
 * @param {string} code */
export function highlightPython(code) {
  const fragment = new DocumentFragment();
  let offset = 0;
  for (const match of code.slice(0, MAX_HIGHLIGHTED_LENGTH).matchAll(TOKEN_PATTERN)) {
    const [tokenType] = Object.entries(match.groups ?? {}).find(([, text]) => text) ?? [];
    fragment.append(code.slice(offset, match.index), createElement("span", { class: `token-${tokenType}` }, match[0]));
    offset = match.index + match[0].length;
  }
  fragment.append(code.slice(offset));
  return fragment;
}

function renderSource() {
  highlightLayer.replaceChildren(highlightPython(textarea.value), "\n");
  lineNumbers.textContent = textarea.value.split("\n").map((_, index) => index + 1).join("\n");
  syncScroll();
}

function syncScroll() {
  highlightLayer.scrollTo(textarea.scrollLeft, textarea.scrollTop);
  lineNumbers.scrollTop = textarea.scrollTop;
}

/** Replaces the selection. Unlike setRangeText, execCommand preserves the undo history.
 * @param {string} text */
function insertText(text) {
  document.execCommand("insertText", false, text);
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const { value, selectionStart, selectionEnd } = textarea;
  const lineStart = value.slice(0, selectionStart).lastIndexOf("\n") + 1;
  const linePrefix = value.slice(lineStart, selectionStart);
  if (event.key === "Escape") saveButton.focus();
  else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) saveButton.click();
  else if (event.key === "Enter") insertText(`\n${linePrefix.match(/^\s*/)?.[0]}${linePrefix.endsWith(":") ? "    " : ""}`);
  else if (event.key !== "Tab") return;
  else if (selectionStart === selectionEnd && !event.shiftKey) insertText("    ");
  else {
    const block = value.slice(lineStart, selectionEnd);
    const reindentedBlock = event.shiftKey ? block.replace(/^ {1,4}/gm, "") : block.replace(/^(?=.)/gm, "    ");
    textarea.setSelectionRange(lineStart, selectionEnd);
    insertText(reindentedBlock);
    textarea.setSelectionRange(lineStart, lineStart + reindentedBlock.length);
  }
  event.preventDefault();
}

/** Shows `error`, and selects the source line of a syntax error.
 * @param {unknown} error */
function showError(error) {
  setNotice(errorNotice, error);
  const lineNumber = getFieldErrors(error)[0]?.line;
  if (!lineNumber) return;
  const lines = textarea.value.split("\n");
  const lineStart = lines.slice(0, lineNumber - 1).join("\n").length + Number(lineNumber > 1);
  textarea.focus();
  textarea.setSelectionRange(lineStart, lineStart + (lines[lineNumber - 1] ?? "").length);
  textarea.scrollTop = (lineNumber - 4) * parseFloat(getComputedStyle(textarea).lineHeight);
}

/** @param {ModelFile} file @param {(model: Json) => Promise<void>} onSave @param {unknown} [error] */
export function openEditor(file, onSave, error) {
  const { name, entry, source } = unsavedFiles[JSON.stringify(file)] ?? file;
  [nameInput.value, entryInput.value, textarea.value] = [name, entry ?? "", source];
  if (JSON.stringify(file) !== JSON.stringify(openedFile)) textarea.setSelectionRange(0, 0);
  [openedFile, saveCallback] = [file, onSave];
  dialog.showModal();
  renderSource();
  showError(error);
}

/** Returns the unsaved changes, and the file that is open, for the form's draft. */
export function getEditorState() {
  return { unsavedFiles, openedFile: dialog.open ? openedFile : undefined };
}

/** @param {Json} state A result of getEditorState. */
export function restoreUnsavedFiles(state) {
  unsavedFiles = state.unsavedFiles;
}

const galleryChoices = Object.values(formSetup.gallery).map(({ name, title }) => /** @type {[string, string]} */ ([name, title]));
templateSelect.append(
  createElement("option", { value: "" }, "Replace the text with…"),
  createElement("optgroup", { label: "Templates" }, ...Object.keys(formSetup.modelTemplates).map((title) => createElement("option", {}, title))),
  createElement("optgroup", { label: "Gallery" }, ...createOptions(galleryChoices, "")),
);
templateSelect.addEventListener("change", () =>
  runWithBusyState(templateSelect, async () => {
    const source = formSetup.modelTemplates[templateSelect.value] ?? (await callApi(`models/${templateSelect.value}`)).source;
    textarea.focus();
    textarea.select();
    insertText(source);
    templateSelect.value = "";
  }),
);
dialog.addEventListener("input", () => {
  unsavedFiles[JSON.stringify(openedFile)] = { name: nameInput.value, entry: entryInput.value, source: textarea.value };
});
textarea.addEventListener("input", renderSource);
textarea.addEventListener("scroll", syncScroll);
textarea.addEventListener("keydown", handleKeyDown);
getElement("#editor-close").addEventListener("click", () => dialog.close());
saveButton.addEventListener("click", () =>
  runWithBusyState(saveButton, async () => {
    const body = { name: nameInput.value.trim(), source: textarea.value, entry: entryInput.value.trim(), base: openedFile?.base };
    const model = await callApi("models", { body }).catch(showError);
    if (!model) return;
    await saveCallback(model);
    delete unsavedFiles[JSON.stringify(openedFile)];
    dialog.close();
  }),
);
