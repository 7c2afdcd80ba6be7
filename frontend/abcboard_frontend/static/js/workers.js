// Entry point of the workers page.

import { getElement } from "./dom.js";
import { startPolling } from "./polling.js";

startPolling(getElement("#workers"), () => "panels/workers");
