// Parsing of typed numbers.

const GROUPED_PATTERN = /^[+-]?[1-9]\d{0,2}([,_'\s]\d{3})+(\.\d+)?$/;
// With a decimal comma, 1,500 is 1.5.
const AMBIGUOUS_PATTERN = /^[+-]?\d+,(?!000)\d{3}$/;

/** Accepts thousands separators, as in 10,000. Returns undefined for empty text, and other
 * non-numeric text unchanged, so that the server's validation error names the field.
 * @param {string} text @param {boolean} [isInteger] Whether the comma cannot be a decimal one. */
export function parseNumber(text, isInteger = false) {
  const trimmedText = text.trim().replace("\u2212", "-");
  if (!trimmedText) return undefined;
  const isGrouped = GROUPED_PATTERN.test(trimmedText) && (isInteger || !AMBIGUOUS_PATTERN.test(trimmedText));
  const number = Number(isGrouped ? trimmedText.replace(/[,_'\s]/g, "") : trimmedText);
  return Number.isFinite(number) ? number : text;
}

/** Splits a list at its commas, except those that may separate thousands.
 * @param {string} text */
export function splitNumberList(text) {
  return text.split(/;|,(?!\d{3}(?!\d))/);
}
