"""Stands between a master and the API server, and misbehaves on cue as a restarting server does by chance."""

import json
import socket
import threading
from contextlib import closing, suppress
from http.client import HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from .api import Api
from .pods import PODS
from .waiting import PATIENCE_SECONDS


class Proxy(ThreadingHTTPServer):
    """Passes on everything, but for what its attributes say."""

    request_queue_size = 64

    def __init__(self, api: Api) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.api = api
        self.url = f"http://127.0.0.1:{self.server_port}"
        # The paths whose next request is carried out, but never answered. From then on the watch of pods lags.
        self.unanswered: set[str] = set()
        # The paths whose next request is cut off, and passed on only once `lets_stragglers_go` is set.
        self.straggling: set[str] = set()
        self.lets_stragglers_go = threading.Event()
        # The status with which a path is refused otherwise.
        self.refusals: dict[str, int] = {}
        self.refused: list[str] = []
        # While this is clear, the watch of pods delivers nothing.
        self.pods_are_watched = threading.Event()
        self.pods_are_watched.set()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    server: Proxy

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        # Either end may be killed at any time.
        with suppress(OSError, HTTPException), closing(self.server.api.connect()) as upstream:
            if path in self.server.straggling:
                self.server.straggling.remove(path)
                self.connection.shutdown(socket.SHUT_RDWR)
                self.server.lets_stragglers_go.wait(PATIENCE_SECONDS)
            elif path in self.server.refusals and path not in self.server.unanswered:
                return self.refuse(path)
            if path in self.server.unanswered:
                self.server.pods_are_watched.clear()
            upstream.request(self.command, self.path, body, dict(self.headers) | {"Accept-Encoding": "identity"})
            answer = upstream.getresponse()
            if path in self.server.unanswered:
                return self.server.unanswered.remove(path)
            self.pass_on(answer, is_watch_of_pods=path == PODS and "watch=true" in self.path)

    do_GET = do_POST = do_PUT = do_PATCH = relay

    def pass_on(self, answer: HTTPResponse, is_watch_of_pods: bool) -> None:
        self.send_response(answer.status)
        self.end_headers()
        for line in answer:
            if is_watch_of_pods:
                self.server.pods_are_watched.wait(PATIENCE_SECONDS)
            self.wfile.write(line)

    def refuse(self, path: str) -> None:
        code = self.server.refusals[path]
        self.server.refused.append(path)
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps({"status": "Failure", "code": code, "message": "the proxy says no"}).encode())

    def log_message(self, format: str, *arguments: object) -> None:
        pass
