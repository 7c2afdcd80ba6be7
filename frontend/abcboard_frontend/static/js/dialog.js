// Modal forms.

import { getElement, runWithBusyState, setNotice } from "./dom.js";

/** Opens a modal form and resolves when it closes. If `onSubmit` rejects, it stays open with the error.
 * @param {string} selector @param {Record<string, unknown>} initialValues
 * @param {(formValues: Record<string, string>) => Promise<unknown>} onSubmit */
export function openFormDialog(selector, initialValues, onSubmit) {
  const dialog = getElement(selector, HTMLDialogElement);
  const form = getElement("form", HTMLFormElement, dialog);
  const errorNotice = getElement("[role=alert]", HTMLElement, dialog);
  setNotice(errorNotice);
  for (const [name, value] of Object.entries(initialValues)) {
    Object.assign(form.querySelector(`[name=${name}]`) ?? {}, { value: value ?? "" });
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    const formValues = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
    void runWithBusyState(getElement("[type=submit]", HTMLElement, form), () =>
      onSubmit(formValues).then(
        () => dialog.close(),
        (error) => setNotice(errorNotice, error),
      ),
    );
  };
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}
