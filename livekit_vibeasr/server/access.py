"""Who may talk to the server."""

import hmac
import ipaddress

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from ..core.protocol import HEALTH_PATH, LIVE_PATH

PUBLIC_PATHS = (HEALTH_PATH, LIVE_PATH)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(host: str, api_key: str | None) -> None:
    if not api_key and not is_loopback(host):
        raise ValueError(
            f"other machines can reach {host or 'every address'}, so the server needs a key: "
            "set VIBEASR_API_KEY here and on every client"
        )


def guard(api_key: str | None) -> Middleware:
    """Refuse web pages, which could otherwise reach a server on loopback, and wrong keys."""
    expected = f"Bearer {api_key}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if hdrs.ORIGIN in request.headers:
            raise web.HTTPForbidden(text="browsers may not use this server: connect from an agent")
        if api_key and request.path not in PUBLIC_PATHS:
            given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
            if not hmac.compare_digest(given, expected):
                raise web.HTTPUnauthorized(text="send the server's API key as a Bearer token")
        return await handler(request)

    return check
