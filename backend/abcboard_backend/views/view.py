"""The base class and options of the run and comparison views."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from pydantic import Field

from abcboard_core.api_model import ApiModel
from abcboard_core.errors import ConflictError
from abcboard_core.figure_names import VectorFormat
from abcboard_frontend.figures.layout import Figure, make_placeholder
from abcboard_frontend.figures.progress import XAxis
from abcboard_frontend.report import Embedded, render_report
from abcboard_frontend.templating import render_template

_PAGE_WIDTH = 1200
_PAPER_WIDTH = 680  # 180 mm, the text width of many journals

Context = dict[str, Any]
FigureName = TypeVar("FigureName", bound=str)
PanelName = TypeVar("PanelName", bound=str)


class ViewOptions(ApiModel):
    """Display options common to both views."""

    x: str | None = None
    """The parameter on the `pair` figure's horizontal axis; by default the first."""
    y: str | None = None
    """The parameter on its vertical axis; by default the next."""
    clock: XAxis = "generation"
    """The horizontal axis of the `epsilon` figure."""
    width: int | None = Field(None, ge=240, le=8000)
    """The layout width of a figure, in pixels: by default 1200, or 680 for PDF and SVG."""
    placeholder: bool = False
    """If there is no data to plot, return a placeholder figure with the reason instead of a 409."""


class View(ABC, Generic[FigureName, PanelName]):
    options: ViewOptions

    @abstractmethod
    def get_page_context(self) -> Context:
        """Return the template context of the page or report, excluding figures and panels."""

    @abstractmethod
    async def _build_figure(self, name: FigureName, width: int) -> Figure: ...

    @abstractmethod
    async def _get_panel_context(self, name: PanelName) -> Context: ...

    async def build_figure(self, name: FigureName, allow_placeholder: bool = False) -> Figure:
        try:
            return await self._build_figure(name, self.options.width or _PAGE_WIDTH)
        except ConflictError as error:
            if allow_placeholder or self.options.placeholder:
                return make_placeholder(str(error))
            raise

    async def render_vector(self, name: FigureName, file_format: VectorFormat) -> bytes:
        width = self.options.width or _PAPER_WIDTH
        figure = await self._build_figure(name, width)
        if reason := figure.layout.get("meta", {}).get("empty"):
            raise ConflictError(reason)
        return await asyncio.to_thread(_render_vector, figure, width, file_format)

    async def render_panel(self, name: PanelName) -> tuple[str, Context]:
        """Return the panel's template name and context."""
        try:
            return f"panels/{name}.html", await self._get_panel_context(name)
        except ConflictError as error:
            return "panels/absent.html", {"reason": str(error)}

    async def _render_report(
        self, body_template: str, figures: Sequence[FigureName], panels: Sequence[PanelName]
    ) -> str:
        content = Embedded({}, {})
        for figure in figures:
            content.figures[figure] = (
                await self.build_figure(figure, allow_placeholder=True)
            ).model_dump()
        for panel in panels:
            template, context = await self.render_panel(panel)
            content.panels[panel] = render_template(template, live=False, root="", **context)
        return await asyncio.to_thread(
            lambda: render_report(body_template, content, **self.get_page_context())
        )


def _render_vector(figure: Figure, width: int, file_format: VectorFormat) -> bytes:
    # Importing Matplotlib takes half a second, which would delay every start of the server.
    from abcboard_frontend.figures.vector import render_vector

    return render_vector(figure, width, file_format)
