"""Routes that exchange the token for a session cookie."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from abcboard_backend.dependencies import AuthDep
from abcboard_backend.rendering import render_page

router = APIRouter()


@router.get("/login")
def login_link(request: Request, auth: AuthDep, token: str = "", next: str = "") -> Response:
    if response := auth.log_in(request, token, next):
        return response
    error = "This link has been used or is out of date. Enter the token." if token else None
    return render_page(request, "login.html", 401 if token else 200, error=error, next=next)


@router.post("/login")
def login_form(
    request: Request,
    auth: AuthDep,
    token: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "",
) -> Response:
    return auth.log_in(request, token, next) or render_page(
        request, "login.html", 401, error="That is not this server's token.", next=next
    )


@router.post("/logout")
def logout(request: Request, auth: AuthDep) -> Response:
    return auth.log_out(request)
