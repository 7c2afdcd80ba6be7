// Panels are HTML fragments that the server renders and escapes. The DOM is patched in place, so
// that a live update preserves focus, text selection and a click in progress.

import { getElements, localizeTimes } from "./dom.js";

/** Updates the children of `element` to match the HTML in `response`.
 * @param {HTMLElement} element @param {Response} response */
export async function patchPanel(element, response) {
  if (response.redirected) return location.reload(); // The session has expired.
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  for (const link of getElements("[href]:not([data-anchor])", template.content)) {
    link.setAttribute("href", new URL(link.getAttribute("href") ?? "", response.url).href);
  }
  localizeTimes(template.content);
  patchChildren(element, template.content);
}

/** @param {Node} current @param {Node} target */
function patchChildren(current, target) {
  const currentChildren = [...current.childNodes];
  const targetChildren = [...target.childNodes];
  targetChildren.forEach((node, index) => {
    if (index < currentChildren.length) patchNode(currentChildren[index], node);
    else current.appendChild(node);
  });
  for (const node of currentChildren.slice(targetChildren.length)) node.remove();
}

/** Elements with different keys are replaced, so that a click never reaches another run or action.
 * @param {Element} element */
function getElementKey(element) {
  return [element.tagName, element.getAttribute("data-run"), element.getAttribute("data-action")].join();
}

/** @param {ChildNode} current @param {ChildNode} target */
function patchNode(current, target) {
  if (current.isEqualNode(target)) return;
  const areElements = current instanceof Element && target instanceof Element;
  if (!areElements || getElementKey(current) !== getElementKey(target)) return current.replaceWith(target);
  for (const name of current.getAttributeNames()) {
    if (!target.hasAttribute(name) && name !== "open") current.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) current.setAttribute(name, value);
  patchChildren(current, target);
}
