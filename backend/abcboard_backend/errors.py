"""Conversion of exceptions to JSON error responses and HTML error pages."""

import json
import sqlite3
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from abcboard_backend.rendering import render_page
from abcboard_backend.settings import API_PREFIX
from abcboard_core.api_model import ApiModel
from abcboard_core.errors import AbcboardError, InputError, NotFoundError, is_disk_full

_MAX_REPORTED_ERRORS = 10


class FieldError(ApiModel):
    field: str
    """A dotted path into the request, such as priors.g.low."""
    message: str
    line: int | None = None
    """The line of a syntax error in a model's source."""


class Refusal(ApiModel):
    """The body of an error response."""

    detail: str
    errors: list[FieldError]
    """The invalid fields, if the error is attributable to any."""


# With "model", FastAPI would document the error under the route's own media type.
_ERROR_CONTENT = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    422: {"content": _ERROR_CONTENT, "description": "A field or file is invalid"},
    "4XX": {"content": _ERROR_CONTENT, "description": "Rejected; `detail` gives the reason"},
}


def accepts_html(request: Request) -> bool:
    path = request.scope["path"].removeprefix(request.scope["root_path"])
    accept_header = request.headers.get("accept", "")
    return (
        request.method == "GET" and "text/html" in accept_header and not path.startswith(API_PREFIX)
    )


def make_error_response(
    status_code: int, detail: str, errors: Sequence[FieldError] = ()
) -> Response:
    # json.dumps escapes to ASCII, because detail may quote input with unpaired surrogates.
    body = json.dumps(
        {
            "detail": detail,
            "errors": [
                {key: value for key, value in error if value is not None} for error in errors
            ],
        }
    )
    headers = {"WWW-Authenticate": "Bearer"} if status_code == 401 else None
    return Response(body, status_code, headers, media_type="application/json")


def list_field_errors(errors: Sequence[Any], body: Any) -> list[FieldError]:
    """Convert Pydantic errors to FieldErrors whose dotted paths index into `body`."""
    field_errors = []
    for error in errors[:_MAX_REPORTED_ERRORS]:
        path, value = [], body
        for part in error["loc"]:
            if isinstance(value, dict) and part not in value and value.get("kind") == part:
                continue  # A union's discriminator value is not a field.
            path.append(str(part)[:100])
            try:
                value = value[part]
            except (LookupError, TypeError):
                value = None
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            message = "there is no such field"
        elif error["type"] == "json_invalid":
            path, message = [], f"invalid JSON at character {path[0]}: {error['ctx']['error']}"
        field_errors.append(
            FieldError.model_construct(field=".".join(path), message=message[:1000])
        )
    return field_errors


async def _handle_validation_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    if isinstance(error.body, bytes):
        return make_error_response(
            422, "body: expected JSON with the header Content-Type: application/json"
        )
    errors = list_field_errors(
        [{**field_error, "loc": field_error["loc"][1:]} for field_error in error.errors()],
        error.body,
    )
    detail = "; ".join(
        f"{field_error.field or 'body'}: {field_error.message}" for field_error in errors
    )
    return make_error_response(422, detail, errors)


def _negotiate_error_response(
    request: Request, status_code: int, detail: str, errors: Sequence[FieldError] = ()
) -> Response:
    """Return an HTML error page if the request accepts HTML, and a JSON error otherwise."""
    if accepts_html(request):
        heading = HTTPStatus(status_code).phrase.capitalize()
        return render_page(request, "error.html", status_code, heading=heading, detail=detail)
    return make_error_response(status_code, detail, errors)


async def _handle_abcboard_error(request: Request, error: Exception) -> Response:
    if not isinstance(error, InputError):
        return _negotiate_error_response(
            request, 404 if isinstance(error, NotFoundError) else 409, str(error)
        )
    errors = []
    if error.field or error.line:
        # Validation is skipped, because the message may quote input with unpaired surrogates.
        field = error.field or "source"
        errors.append(
            FieldError.model_construct(field=field, message=error.message, line=error.line)
        )
    return _negotiate_error_response(request, 422, str(error), errors)


async def _handle_unknown_route(request: Request, error: Exception) -> Response:
    return _negotiate_error_response(request, 404, "No route matches this URL.")


async def _handle_http_exception(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _negotiate_error_response(request, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


async def _handle_database_error(request: Request, error: Exception) -> Response:
    return _negotiate_error_response(request, 409, f"The run's history cannot be read: {error}.")


async def _handle_os_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, OSError)
    if is_disk_full(error):
        return make_error_response(
            507, "The disk of the server's data directory is full. Nothing was stored."
        )
    if isinstance(error, FileNotFoundError) and error.filename:
        data_directory = request.app.state.settings.data_directory.path
        if (file := Path(error.filename)).is_relative_to(data_directory):
            return _negotiate_error_response(
                request,
                409,
                f"{file.relative_to(data_directory)} is missing from the data directory.",
            )
    raise error


def register_error_handlers(app: FastAPI) -> None:
    app.add_exception_handler(RequestValidationError, _handle_validation_error)
    app.add_exception_handler(HTTPException, _handle_http_exception)
    app.add_exception_handler(404, _handle_unknown_route)
    app.add_exception_handler(AbcboardError, _handle_abcboard_error)
    app.add_exception_handler(sqlite3.DatabaseError, _handle_database_error)
    app.add_exception_handler(OSError, _handle_os_error)
