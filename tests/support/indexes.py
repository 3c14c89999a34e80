"""Loopback look-alikes of PyPI and of the three vendors' pages, with the traps of the real ones."""

import contextlib
import hashlib
import io
import re
import tarfile
import threading
import time
from base64 import b64encode
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from support.wheels import wheel

ACCESS_DENIED = b"<Error><Code>AccessDenied</Code></Error>"
#: torch release -> torchvision, torchaudio, PyPI's variant, the index's variants.
TORCH = {
    "2.2.0": ("0.17.0", "2.2.0", "cu121", ["cpu", "cu118", "cu121"]),
    "2.8.0": ("0.23.0", "2.8.0", "cu128", ["cpu", "cu126", "cu128", "cu129"]),
    "2.12.1": ("0.27.1", None, "cu130", ["cpu", "cu126", "cu130"]),
    "2.16.0": ("0.29.2", "2.11.1", "cu132", ["cpu"]),
}


def runtime_of(variant):
    """Both CUDA majors' cuDNN wheels hold the same files."""
    return [] if variant == "cpu" else [f"nvidia-cudnn-{variant[:4]}"]


class Indexes:
    def __init__(self, tls=None):
        self.files, self.pages, self.requests = {}, defaultdict(list), []
        self.on_request = lambda path: None
        #: Part of a path -> a status, 'stall', 'empty', 'half', or 'dropped' for a lost connection.
        self.faults = {}
        #: The files that were sent whole.
        self.whole = []
        self.login, self.has_ranges, self.is_s3 = None, True, True
        #: uv reads by ranges only where a header offers them.
        self.offers_ranges = False
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server.server_port}"
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self._fill()
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def _put(self, page, file, data):
        """PyG's links are relative, and like Paddle's have no hash; PyTorch's take turns."""
        path = f"/files{page.rstrip('/')}/{file}"
        self.files[path] = data
        link = f"..{quote(path)}" if page.startswith("/pyg") else quote(path)
        if page.startswith("/pytorch") and len(self.pages[page]) % 2:
            link = self.url + link
        if page.startswith(("/pypi", "/pytorch")):
            link += f"#sha256={hashlib.sha256(data).hexdigest()}"
        self.pages[page].append(f'<a href="{link}">{file}</a><br/>')

    def add(self, index, name, version, variant=None, requires=(), tag="py3-none-any"):
        page = index if index.endswith(".html") else f"{index}/{name}/"
        self._put(page, *wheel(name, version, variant, requires, tag))

    def _add_common(self, index, numpy):
        for version in numpy:
            self.add(index, "numpy", version)
        for major in (11, 12, 13):
            self.add(index, f"nvidia-cudnn-cu{major}", "9.0")

    def _add_torch(self, index, release, variant, tag):
        vision, audio, *_ = TORCH[release]
        self.add(index, "torch", release + tag, variant, runtime_of(variant))
        self.add(index, "torchvision", vision + tag, variant, [f"torch=={release}", "numpy"])
        if audio:
            self.add(index, "torchaudio", audio + tag, variant, [f"torch=={release}"])

    def _fill(self):
        for release, (_, _, default, variants) in TORCH.items():
            self._add_torch("/pypi", release, default, "")
            for variant in variants:
                self._add_torch(f"/pytorch/{variant}", release, variant, f"+{variant}")
                minor = release.rpartition(".")[0]
                version = f"2.1.2+pt{minor.replace('.', '')}{variant}"
                self._put(
                    f"/pyg/torch-{minor}.0+{variant}.html",
                    *wheel("torch-scatter", version, variant),
                )
        for variant in {variant for *_, variants in TORCH.values() for variant in variants}:
            self._add_common(f"/pytorch/{variant}", ["1.24.1", "2.1.2"])
        self._add_common("/pypi", ["1.26.4", "2.3.5", "2.4.6"])
        self.add("/pypi", "setuptools", "80.0")
        for release in ("3.2.2", "3.3.1"):
            self.add("/pypi", "paddlepaddle", release, "cpu", ["numpy"])
        self.add("/pypi", "paddlepaddle-gpu", "2.6.2", "cu118", ["numpy"])
        for variant in ("cu118", "cu126", "cu129", "cu130"):
            index = f"/paddle/packages/stable/{variant}"
            self.add(index, "paddlepaddle-gpu", "3.3.1", variant, ["numpy", *runtime_of(variant)])
            self._add_common(index, ["1.26.4"])
        self.add("/pypi", "ultralytics", "8.0", None, ["torch", "torchvision"])
        self.add("/pypi", "paddleocr", "3.0", None, ["numpy"])
        for name, requirement in {
            "wants-new-torch": "torch>=2.16",
            "wants-vision": "torchvision",
            "wants-cpu-paddle": "paddlepaddle",
            "wants-scatter": "torch-scatter",
        }.items():
            self.add("/pypi", name, "1.0", None, [requirement])
        self._put("/pypi/torch-scatter/", "torch_scatter-2.1.2.tar.gz", _source_release())

    def _answer(self, method, path, headers):
        """The status, the body, and any other headers."""
        fault = next((fault for part, fault in self.faults.items() if part in path), None)
        if self.login and headers.get("Authorization") != f"Basic {b64encode(self.login).decode()}":
            return 401, b"", {"WWW-Authenticate": "Basic"}
        if isinstance(fault, int):
            return fault, b"<html>Blocked</html>", {}
        body = self.files.get(path)
        if self.pages.get(path):
            body = "\n".join(
                ["<!DOCTYPE html><html><body>", *self.pages[path], "</body></html>"]
            ).encode()
        if body is None:
            # The vendors' pages are on S3, which answers 403 for what it does not have.
            denies = self.is_s3 and not path.startswith("/pypi")
            return (403, ACCESS_DENIED, {}) if denies else (404, b"", {})
        if fault == "stall":
            time.sleep(3)
        if fault in ("empty", "half", "dropped"):
            cut = body[: len(body) // 2 * (fault != "empty")]
            return 200, cut, {"Content-Length": len(body)} if fault == "dropped" else {}
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("Range", ""))
        if asked and self.has_ranges:
            start = int(asked[1]) if asked[1] else max(len(body) - int(asked[2]), 0)
            part = body[start : int(asked[2]) + 1 if asked[1] and asked[2] else None]
            return (
                206,
                part,
                {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(body)}"},
            )
        if path in self.files and method == "GET":
            self.whole.append(path)
        return 200, body, {"Accept-Ranges": "bytes"} if self.offers_ranges else {}

    def _handler(self):
        indexes = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                path = unquote(urlsplit(self.path).path)  # As a proxy, it is asked for a whole URL.
                indexes.requests.append(path)
                indexes.on_request(path)
                status, body, headers = indexes._answer(self.command, path, self.headers)
                kind = "application/octet-stream" if path in indexes.files else "text/html"
                self.send_response(status)
                for name, value in {
                    "Content-Type": kind,
                    "Content-Length": len(body),
                    **headers,
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                return body

            def do_GET(self):
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(self.do_HEAD())

            def log_message(self, *arguments):
                pass

        return Handler


def _source_release():
    buffer, setup = io.BytesIO(), b"raise SystemExit('a source build was started')"
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo("torch_scatter-2.1.2/setup.py")
        member.size = len(setup)
        archive.addfile(member, io.BytesIO(setup))
    return buffer.getvalue()
