"""Rendering of the frontend's templates, and serving of its static files."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, HTMLResponse, Response
from fastapi.staticfiles import StaticFiles

from abcboard_frontend.templating import PLOTLY_NAME, STATIC, get_plotly_path, render_template

# Plotly sets inline styles, and saves figures through blob: and data: images.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def render_page(
    request: Request, template: str, status_code: int = 200, **context: Any
) -> HTMLResponse:
    """Render `template`. Its links start with the relative `root`, so any path prefix works."""
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    root = "../" * (path.count("/") - 1) or "./"
    return HTMLResponse(
        render_template(template, root=root, path=path, **context),
        status_code,
        {"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "Cache-Control": "no-cache"},
    )


class _RevalidatedStaticFiles(StaticFiles):
    """Makes browsers revalidate static files, so that no stale script survives an upgrade."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"
        return response


def mount_static(app: FastAPI) -> None:
    """Mount the files under /static, which require no authentication."""

    @app.get(f"/static/{PLOTLY_NAME}", include_in_schema=False)
    def get_plotly_script() -> FileResponse:
        cache_headers = {"Cache-Control": "public, max-age=31536000, immutable"}
        return FileResponse(get_plotly_path(), headers=cache_headers)

    app.mount("/static", _RevalidatedStaticFiles(directory=STATIC))
