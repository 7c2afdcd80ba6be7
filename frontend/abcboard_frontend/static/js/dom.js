// DOM helpers. Strings are inserted as text nodes, never as markup.
// This module must have no imports: report.py embeds it as a data: URL.

const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Creates an element, as in `createElement("a", {href, class: "button", onclick}, name)`.
 * Attributes and children that are false or null are skipped.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} [attributes]
 * @param {(Node | string | false | null | undefined)[]} children */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/** Returns the first match of `selector`. Throws unless it is an instance of `elementType`.
 * @template {Element} [ElementType=HTMLElement]
 * @param {string} selector @param {new () => ElementType} [elementType] @param {ParentNode} [parent]
 * @returns {ElementType} */
export function getElement(selector, elementType, parent = document) {
  const element = parent.querySelector(selector);
  const expectedType = elementType ?? HTMLElement;
  if (!(element instanceof expectedType)) throw new Error(`No ${expectedType.name} matches the selector ${selector}.`);
  return /** @type {ElementType} */ (element);
}

/** @param {string} selector @param {ParentNode} [parent] @returns {HTMLElement[]} */
export function getElements(selector, parent = document) {
  return [...parent.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);
}

/** Formats the <time> elements under `parent` in the browser's locale and time zone.
 * @param {ParentNode} parent */
export function localizeTimes(parent) {
  for (const time of getElements("time", parent)) {
    time.textContent = dateTimeFormat.format(new Date(time.getAttribute("datetime") ?? ""));
  }
}

/** Shows `message` in the `notice` element, or hides the element if `message` is empty.
 * @param {HTMLElement} notice @param {unknown} [message] An Error or a string. */
export function setNotice(notice, message) {
  notice.hidden = !message;
  notice.textContent = message instanceof Error ? message.message : String(message ?? "");
}

/** Shows a notification for 3 s, or for 10 s if it is a warning or an error.
 * @param {unknown} message @param {"good" | "warning" | "error"} [level] */
export function showToast(message, level = message instanceof Error ? "error" : "good") {
  const text = message instanceof Error ? message.message : String(message);
  const notice = createElement("p", { class: `notice ${level}` }, text);
  getElement("#toasts").append(notice);
  setTimeout(() => notice.remove(), level === "good" ? 3000 : 10_000);
}

/** Runs `task` with `control` marked aria-busy, unless it already is. Errors become toasts.
 * @param {HTMLElement} control @param {() => Promise<unknown>} task */
export async function runWithBusyState(control, task) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  try {
    await task();
  } catch (error) {
    showToast(error);
  } finally {
    control.ariaBusy = null;
  }
}
