// The inputs that say how to run an uploaded simulator that is not written in Python.

import { createElement } from "../dom.js";

export class CommandFields {
  #commandInput = createElement("input", { placeholder: "Rscript model.R", spellcheck: "false" });
  #buildInput = createElement("input", { placeholder: "optional: cc -O2 -o model model.c", spellcheck: "false" });
  #persistentCheckbox = createElement("input", { type: "checkbox" });

  /** @param {() => unknown} onSubmit */
  constructor(onSubmit) {
    this.element = createElement(
      "div",
      { class: "stack tight", hidden: true },
      createElement("label", { class: "field" }, "Command", this.#commandInput),
      createElement("label", { class: "field" }, "Build command", this.#buildInput),
      createElement("label", { class: "check" }, this.#persistentCheckbox, "Long-lived: it reads one simulation from each line of its input"),
      createElement("div", {}, createElement("button", { type: "button", onclick: onSubmit }, "Use this command")),
    );
  }

  /** Adds the settings to an upload, if the inputs are shown. @param {FormData} body */
  appendTo(body) {
    if (this.element.hidden) return;
    body.set("command", this.#commandInput.value);
    body.set("build", this.#buildInput.value);
    body.set("persistent", String(this.#persistentCheckbox.checked));
  }
}
