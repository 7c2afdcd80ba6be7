// Entry point of the offline report. Each import must be listed in report.py's import map.

import { getElement, getElements, localizeTimes } from "./dom.js";
import { drawFigure } from "./figure.js";

localizeTimes(document);
const figures = JSON.parse(getElement("#figures").textContent ?? "");
for (const element of getElements(".figure")) await drawFigure(element, figures[element.dataset.name ?? ""]);
