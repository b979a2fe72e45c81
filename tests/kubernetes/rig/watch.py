"""Follows a collection, for those who must see every change or see it at once."""

import json
import time
from collections.abc import Generator
from contextlib import closing

from .api import Api, Json
from .waiting import PATIENCE_SECONDS


def watch(api: Api, path: str, selector: str = "", metadata_only: bool = False) -> Generator[Json, None, None]:
    """Yields each object that changes after this call, as it is after the change. It fails after a long silence."""
    query = f"{path}?fieldSelector={selector}"
    accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1" if metadata_only else "application/json"
    version = api.get(f"{path}?limit=1")["metadata"]["resourceVersion"]
    return _changes(api, query, api.headers | {"Accept": accept}, version)


def _changes(api: Api, query: str, headers: dict[str, str], version: str) -> Generator[Json, None, None]:
    last_heard = time.monotonic()
    # The server closes the watch of a reader that lags.
    while time.monotonic() - last_heard < PATIENCE_SECONDS:
        with closing(api.connect()) as connection:
            connection.request("GET", f"{query}&watch=true&resourceVersion={version}", headers=headers)
            for line in connection.getresponse():
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    raise AssertionError(f"the watch of {query} failed: {event}")
                version, last_heard = event["object"]["metadata"]["resourceVersion"], time.monotonic()
                yield event["object"]
    raise TimeoutError(f"nothing has changed in {query}")
