"""First uses of the packages that serve a model, or call one that is served."""

from __future__ import annotations

import asyncio
from importlib import import_module
from typing import Any

from .registry import first_use


@first_use("openai", "1.3 to 3.77", "making a client")
def _make_client(openai: Any) -> None:
    openai.OpenAI(api_key="none")


@first_use("gradio", "3.14 to 6.34", "serving its page")
def _serve_page(gradio: Any) -> None:
    """The application is called as a server would call it, so no port is opened."""
    demo = gradio.Interface(lambda image: image, "image", "image")
    application = gradio.mount_gradio_app(import_module("fastapi").FastAPI(), demo, "/")
    request = {"type": "http", "method": "GET", "path": "/", "query_string": b""}
    request.update(scheme="http", headers=[(b"host", b"localhost")], root_path="")
    messages = [{"type": "http.request"}]

    async def receive() -> object:
        return messages.pop() if messages else await asyncio.Event().wait()

    async def send(message: object) -> None:
        pass

    asyncio.run(application(request, receive, send))
