"""Signing in and out, the first page, and the files that every page loads."""

import re
from typing import Any

from litestar import Response, get
from litestar.exceptions import NotFoundException

from puppi.engine.api.administration import SESSION_SECONDS
from puppi_server.console.context import Page, PageContext, page
from puppi_server.console.responses import HEADERS, redirect, static_files

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@page("/")
def home(context: PageContext) -> Page:
    names, local = context.administration.names(), context.backend.host.local
    if local and local[0] in names:
        return redirect(f"/env/{local[0]}")
    if len(names) == 1:
        return redirect(f"/env/{names[0]}")
    return context.render("environments", environments=context.administration.environments())


@page("/sign-in", None)
def sign_in_form(context: PageContext) -> Page:
    if (code := context.get("code")) and context.backend.redeem_sign_in_code(code):
        return _start_session(context, None)
    if context.session:
        return redirect(_next_path(context))
    fault = "That link has been used. Give a token, or restart `puppi dev` for a new link."
    return context.render("sign_in", fault=code and fault)


@page("/sign-in", None, "POST")
def sign_in(context: PageContext) -> Page:
    token = (context.get("token") or "").strip()
    if (found := context.administration.find_token(token) if token else None) is None:
        return context.render("sign_in", 401, fault="That token is wrong, or has been revoked.")
    if found["scope"] == "public":
        fault = "A token with the scope public only reads rows through the API. The console needs read or admin."
        return context.render("sign_in", 403, fault=fault)
    return _start_session(context, token)


def _start_session(context: PageContext, token: str | None) -> Page:
    response, request = redirect(_next_path(context)), context.request
    # Behind a proxy, only the browser's own word shows that it came over TLS.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    secret = context.administration.open_session(token)
    response.set_cookie(context.cookie, secret, max_age=SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


def _next_path(context: PageContext) -> str:
    """Return the path to go to after signing in, which is only ever a page of this console."""
    return path if re.fullmatch(r"/env/[\w/.~%?=&+-]+", path := context.get("next") or "", re.ASCII) else "/"


@page("/sign-out", method="POST")
def sign_out(context: PageContext) -> Page:
    context.administration.close_session(context.secret)
    response = redirect("/sign-in")
    response.delete_cookie(context.cookie)
    return response


@get("/static/{name:str}", opt={"scope": None}, include_in_schema=False)
async def static(name: str) -> Response[Any]:
    if name not in static_files():
        raise NotFoundException
    headers = {**HEADERS, "Cache-Control": "max-age=31536000, immutable"}
    return Response(static_files()[name], media_type=_TYPES[name.rpartition(".")[2]], headers=headers)


ROUTES = (home, sign_in_form, sign_in, sign_out, static)
