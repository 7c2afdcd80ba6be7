// HTTP requests to the server. Paths are relative to its mount point.

import { showToast } from "./dom.js";

const ROOT_URL = new URL("../../", import.meta.url);

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/** @typedef {{method?: string, query?: Query, body?: unknown, signal?: AbortSignal, headers?: Record<string, string>}} RequestOptions */
/** @typedef {{field: string, message: string, line?: number}} FieldError `field` is a dotted path, such as priors.g.low. */

/** An error response, or a network failure with status 0. */
export class ApiError extends Error {
  /** @param {number} status @param {string} detail @param {FieldError[]} [fieldErrors] */
  constructor(status, detail, fieldErrors = []) {
    super(detail);
    this.status = status;
    this.fieldErrors = fieldErrors;
  }
}

/** @param {unknown} error @returns {FieldError[]} */
export function getFieldErrors(error) {
  return error instanceof ApiError ? error.fieldErrors : [];
}

/** Returns an absolute URL, as in `buildUrl("compare", {runs})`. Empty query values are omitted.
 * @param {string} path @param {Query} [query] */
export function buildUrl(path, query = {}) {
  const url = new URL(path, ROOT_URL);
  for (const [key, value] of Object.entries(query)) {
    if ((value ?? "") !== "") url.searchParams.set(key, String(value));
  }
  return url.href;
}

/** Returns a 2xx response or throws an ApiError. `body` is sent as JSON unless it is a FormData.
 * @param {string} path @param {RequestOptions} [options] */
export async function sendRequest(path, { body, method = body ? "POST" : "GET", query, signal, headers } = {}) {
  const content =
    body === undefined || body instanceof FormData
      ? { body, headers }
      : { body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const response = await fetch(buildUrl(path, query), { method, signal, ...content }).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, "The server does not answer.");
  });
  const warning = response.headers.get("Abcboard-Warning");
  if (warning) showToast(warning, "warning");
  if (response.ok) return response;
  const { detail, errors } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, detail ?? `The server responded with status ${response.status}.`, errors);
}

/** Calls the REST API and returns the parsed JSON, as in `callApi("runs", {body: spec})`.
 * @param {string} path @param {RequestOptions} [options] @returns {Promise<any>} */
export async function callApi(path, options) {
  const response = await sendRequest(`api/v1/${path}`, options);
  return response.status === 204 ? null : response.json();
}
