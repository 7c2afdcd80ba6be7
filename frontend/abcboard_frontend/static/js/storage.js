// JSON values in the browser's storage, keyed by the server's mount point.

import { buildUrl } from "./api.js";

/** @param {string} name */
const getKey = (name) => `abcboard:${new URL(buildUrl("")).pathname}${name}`;

/** @param {Storage} storage @param {string} name @returns {any} Null if nothing is stored. */
export function readStoredValue(storage, name) {
  return JSON.parse(storage.getItem(getKey(name)) ?? "null");
}

/** Throws if the storage is full. @param {Storage} storage @param {string} name
 * @param {unknown} value Null removes the entry. */
export function writeStoredValue(storage, name, value) {
  if (value === null) storage.removeItem(getKey(name));
  else storage.setItem(getKey(name), JSON.stringify(value));
}
