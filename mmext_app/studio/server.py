"""Serving the page to this user alone."""

import re
import secrets
import socket
from collections.abc import Callable

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmext_app.studio.page import build_page, style
from mmext_app.studio.studio import Studio

# Gradio's other routes take uploads, redirect, and serve the files that any Gradio app has cached.
_ROUTES = re.compile(
    r"|config|theme\.css|(assets|static|svelte)/.+"
    r"|gradio_api/(app_id|info|queue/(data|join)|run/predict)"
)
# Whatever a release of Gradio links to, the browser loads nothing from elsewhere.
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'none'"


def serve(studio: Studio, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. ``announce`` gets the page's address."""
    root = f"/{secrets.token_urlsafe(16)}"
    app = gr.mount_gradio_app(
        FastAPI(),
        page := build_page(studio),
        root,
        footer_links=[],
        run_history=False,  # it would copy every result into the browser's storage
        ssr_mode=False,  # it would start a second server
        enable_monitoring=False,
        mcp_server=False,
        theme=gr.themes.Default(font=[gr.themes.Font("system-ui"), gr.themes.Font("sans-serif")]),
        css=style(),
    )
    # A browser opens six connections to a server, and each tab already holds one.
    page.config["connect_heartbeat"] = False
    config = uvicorn.Config(
        _guarded(app, root), log_level="critical", ws="none", timeout_graceful_shutdown=1
    )
    host, port = listener.getsockname()
    announce(f"http://{host}:{port}{root}/")
    uvicorn.Server(config).run([listener])


def _guarded(app: ASGIApp, root: str) -> ASGIApp:
    """Let through only the page's own routes, under the secret ``root``.

    Loopback is open to the machine's other users, and to any site in this user's browser. Gradio
    answers a foreign ``Host`` and runs a foreign ``Origin``'s requests. Neither knows ``root``.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"content-security-policy", _POLICY)]
            await send(message)

        path = scope.get("path", "")
        start, route = path[: len(root)], path[len(root) + 1 :]
        is_known = secrets.compare_digest(start.encode(), root.encode())
        if scope["type"] == "lifespan" or (is_known and _ROUTES.fullmatch(route)):
            await app(scope, receive, with_policy)
        else:
            text = "Open the whole address that 'mmext studio' printed. It is new at each start."
            await PlainTextResponse(text, 404)(scope, receive, send)

    return guarded
