"""A small client of the Kubernetes API."""

import http.client
import json
import queue
import ssl
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .waiting import PATIENCE_SECONDS

Json = dict[str, Any]


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


def collection_of(item: Json) -> str:
    """The path to which an object is posted."""
    version, kind = item["apiVersion"], item["kind"].lower()
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    namespace = item["metadata"].get("namespace")
    plural = kind + "es" if kind.endswith("s") else kind[:-1] + "ies" if kind.endswith("y") else kind + "s"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def path_of(item: Json) -> str:
    return f"{collection_of(item)}/{item['metadata']['name']}"


class Api:
    """Calls an API server on loopback with one token. Threads may share it."""

    def __init__(self, port: int, authority: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=authority)
        self._idle: queue.SimpleQueue[http.client.HTTPSConnection] = queue.SimpleQueue()
        self.headers = {"Authorization": f"Bearer {token}"}

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=PATIENCE_SECONDS)

    def close(self) -> None:
        """Closes the idle connections. Later calls make new ones."""
        while not self._idle.empty():
            self._idle.get().close()

    def call(self, method: str, path: str, body: Json | None = None) -> bytes:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self.connect()
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            encoded = None if body is None else json.dumps(body).encode()
            connection.request(method, path, encoded, self.headers | {"Content-Type": content_type})
            response = connection.getresponse()
            answer = response.read()
        except BaseException:
            connection.close()
            raise
        self._idle.put(connection)
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {answer.decode()}")
        return answer

    def get(self, path: str) -> Json:
        found: Json = json.loads(self.call("GET", path))
        return found

    def post(self, path: str, body: Json) -> Json:
        created: Json = json.loads(self.call("POST", path, body))
        return created

    def items(self, path: str) -> list[Json]:
        """Lists a collection. Each object gets its kind and version, which the server may leave out."""
        listing = self.get(path)
        kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        return [kind | item for item in listing["items"]]

    def find(self, item: Json) -> Json | None:
        """The object as it is now, if it exists."""
        try:
            return self.get(path_of(item))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def create(self, *items: Json) -> None:
        """Creates objects in order. The status of one is written too, where the server would drop it."""
        for item in items:
            self.call("POST", collection_of(item), item)
            if "status" in item and item["kind"] != "Node":
                self.patch_status(item, item["status"])

    def would_create(self, item: Json) -> bool:
        """Whether admission lets the object in."""
        try:
            self.call("POST", f"{collection_of(item)}?dryRun=All", item)
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True

    def create_all(self, items: Iterable[Json]) -> None:
        """Creates many objects quickly, in no certain order."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.create, items))

    def patch(self, item: Json, changes: Json) -> None:
        self.call("PATCH", path_of(item), changes)

    def patch_status(self, item: Json, status: Json) -> None:
        self.call("PATCH", f"{path_of(item)}/status", {"status": status})

    def delete(self, item: Json, grace_seconds: int = 0) -> None:
        """Deletes an object if it exists. With a grace period, a bound pod is terminating until it is deleted again."""
        try:
            self.call("DELETE", f"{path_of(item)}?gracePeriodSeconds={grace_seconds}")
        except ApiError as error:
            if error.status != 404:
                raise
