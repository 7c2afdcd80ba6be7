// The subset of the plotly.js API that the pages call. Figures are built and tested in Python.
interface Plot extends HTMLElement {
  layout: Record<string, any>;
  on(event: string, listener: (changes: object) => void): void;
  removeAllListeners(event: string): void;
}

declare const Plotly: {
  react(element: HTMLElement, data: object[], layout: object, config: object): Promise<Plot>;
  purge(element: HTMLElement): void;
  downloadImage(element: HTMLElement, options: object): Promise<string>;
  Icons: Record<string, unknown>;
};
