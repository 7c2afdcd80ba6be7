// Imports files one by one, and lists the result of each.

import { buildUrl, callApi } from "./api.js";
import { createElement } from "./dom.js";

/** @param {string[]} runIds */
function createRunLinks(runIds) {
  const text = runIds.length > 1 ? `Imported ${runIds.length} runs` : "Imported";
  const href = runIds.length > 1 ? buildUrl("compare", { runs: runIds.join() }) : buildUrl(`runs/${runIds[0]}`);
  return createElement("a", { href }, text);
}

/** Returns the ids of all new runs. @param {File[]} files @param {HTMLElement} resultList */
export async function importFiles(files, resultList) {
  /** @type {string[]} */
  const runIds = [];
  resultList.replaceChildren();
  for (const file of files) {
    const item = createElement("p", { class: "notice prose" }, `${file.name}: importing…`);
    resultList.append(item);
    const body = new FormData();
    body.append("file", file);
    try {
      const { runs } = await callApi("imports", { body });
      runIds.push(...runs);
      item.classList.add("good");
      item.replaceChildren(`${file.name}: `, createRunLinks(runs));
    } catch (error) {
      item.classList.add("error");
      item.replaceChildren(`${file.name} was not imported: ${Object(error).message.replace(/^file: /, "")}`);
    }
  }
  return runIds;
}
