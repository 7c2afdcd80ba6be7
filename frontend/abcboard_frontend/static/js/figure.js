// Renders the server's Plotly figures in the page's theme.
// This module must have no imports: report.py embeds it as a data: URL.

/** @typedef {{data: any[], layout: Record<string, any>}} Figure */

const themeTemplates = JSON.parse(document.querySelector("#figure-templates")?.textContent ?? "");
/** The figure of each element, with the user's zoom ranges by axis name.
 * @type {WeakMap<Element, {figure: Figure, viewKey: string, zoomRanges: Map<string, unknown>}>} */
const figureStates = new WeakMap();
/** @type {Promise<unknown> | undefined} */
let plotlyPromise;
/** Created once: new button objects make Plotly rebuild the plot, which resets trace visibility.
 * @type {object | undefined} */
let plotlyConfig;

/** Loads plotly.js on first use, because it is large. */
export function loadPlotly() {
  plotlyPromise ??= new Promise((resolve, reject) => {
    if ("Plotly" in window) return resolve(null);
    const { href } = /** @type {HTMLLinkElement} */ (document.querySelector("#plotly-source"));
    document.head.append(Object.assign(document.createElement("script"), { src: href, onload: resolve, onerror: reject }));
  });
  return plotlyPromise;
}

/** @param {"svg" | "png"} format @param {unknown} icon */
function createSaveButton(format, icon) {
  /** @param {HTMLElement} element */
  const saveImage = (element) =>
    Plotly.downloadImage(element, {
      format,
      filename: element.dataset.name ?? "figure",
      width: element.clientWidth,
      height: element.clientHeight,
      scale: format === "png" ? 3 : 1,
    });
  return { name: format, title: `Save as ${format.toUpperCase()}`, icon, click: saveImage };
}

/** Draws or updates a figure. Zoom and trace visibility persist while `viewKey` is unchanged.
 * @param {HTMLElement} element @param {Figure} figure @param {string} [viewKey] */
export async function drawFigure(element, figure, viewKey = "default") {
  const previousState = figureStates.get(element);
  const zoomRanges = previousState?.viewKey === viewKey ? previousState.zoomRanges : new Map();
  const state = { figure, viewKey, zoomRanges };
  figureStates.set(element, state);
  await loadPlotly();
  if (figureStates.get(element) !== state) return; // Superseded by a later figure or placeholder.
  element.classList.add("figure");
  await renderPlot(element);
  resizeObserver.observe(element);
}

/** Replaces the figure in `element` with `message`.
 * @param {HTMLElement} element @param {string} message */
export function showPlaceholder(element, message) {
  if (figureStates.delete(element) && "Plotly" in window) Plotly.purge(element);
  element.style.height = "";
  element.replaceChildren(Object.assign(document.createElement("p"), { className: "empty prose", textContent: message }));
}

/** @param {HTMLElement} element */
async function renderPlot(element) {
  const state = figureStates.get(element);
  if (!state) return;
  const { figure, viewKey, zoomRanges } = state;
  if (figure.layout.meta?.empty) return showPlaceholder(element, figure.layout.meta.empty);
  element.querySelector(":scope > .empty")?.remove();
  // Plotly mutates the layout on zoom, so it receives a copy.
  const { data, layout } = structuredClone(figure);
  for (const [axis, range] of zoomRanges) layout[axis] = { ...layout[axis], range };
  layout.legend = { ...layout.legend, uirevision: viewKey };
  layout.modebar = { uirevision: viewKey };
  layout.template = themeTemplates[document.documentElement.dataset.theme ?? "light"];
  layout.width = element.clientWidth || undefined;
  element.style.height = `${layout.height}px`;
  plotlyConfig ??= {
    doubleClick: "autosize",
    displaylogo: false,
    showTips: false,
    modeBarButtons: [
      ["zoom2d", "pan2d", "autoScale2d"],
      [createSaveButton("svg", Plotly.Icons.disk), createSaveButton("png", Plotly.Icons.camera)],
    ],
  };
  const plot = await Plotly.react(element, data, layout, plotlyConfig);
  plot.removeAllListeners("plotly_relayout");
  plot.on("plotly_relayout", (changes) => recordZoom(plot, Object.keys(changes)));
}

/** Stores the zoom ranges. Plotly's uirevision discards them when new data changes an axis range.
 * @param {Plot} plot @param {string[]} changedKeys Layout paths, such as "xaxis2.range[0]". */
function recordZoom(plot, changedKeys) {
  const zoomRanges = figureStates.get(plot)?.zoomRanges;
  if (changedKeys.some((key) => key.endsWith(".autorange"))) {
    zoomRanges?.clear();
    return void renderPlot(plot);
  }
  for (const [axis] of changedKeys.filter((key) => key.includes(".range")).map((key) => key.split("."))) {
    zoomRanges?.set(axis, [...plot.layout[axis].range]);
  }
}

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const width = /** @type {Plot} */ (target).layout?.width;
    if (target.clientWidth && target.clientWidth !== width) {
      requestAnimationFrame(() => renderPlot(/** @type {HTMLElement} */ (target)));
    }
  }
});

document.addEventListener("themechange", () => {
  for (const element of document.querySelectorAll(".figure")) void renderPlot(/** @type {HTMLElement} */ (element));
});
