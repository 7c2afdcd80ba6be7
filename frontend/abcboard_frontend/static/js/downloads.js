// Fetches download links, because the browser's own download shows neither errors nor warnings.

import { sendRequest } from "./api.js";
import { createElement, runWithBusyState } from "./dom.js";

const URL_LIFETIME_MS = 60_000;

/** @param {string} url */
async function downloadFile(url) {
  try {
    const response = await sendRequest(url);
    const [, filename = "download"] = response.headers.get("Content-Disposition")?.match(/filename="(.+)"/) ?? [];
    const objectUrl = URL.createObjectURL(await response.blob());
    createElement("a", { href: objectUrl, download: filename }).click();
    setTimeout(() => URL.revokeObjectURL(objectUrl), URL_LIFETIME_MS);
  } catch (error) {
    throw new Error(`The download failed. ${Object(error).message}`);
  }
}

document.addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a[download]");
  if (!(link instanceof HTMLAnchorElement) || link.protocol === "blob:") return;
  event.preventDefault();
  // A menu closes on the click, so its button shows the busy state.
  const menuButton = link.closest(".menu")?.querySelector("summary");
  const download = () => downloadFile(link.href);
  void runWithBusyState(link, download).finally(() => menuButton?.removeAttribute("aria-busy"));
  menuButton?.setAttribute("aria-busy", "true");
});
