"""A search service, and its gunicorn settings. docs/web-service.md says how to run it.

The master process loads the index, and the workers that it forks share that memory. On SIGHUP it
loads the file again and forks new workers, while the old ones finish their requests.
"""

import os
from typing import Any

import numpy as np
from flask import Flask, request
from werkzeug.exceptions import BadRequest, HTTPException

from csls_rerank import CSLSIndex

PATH = os.environ.get("INDEX_FILE", "items.csls")
MOST_RESULTS = 100


def load() -> CSLSIndex:
    loaded = CSLSIndex.load(PATH, threads=1)  # the workers fill the cores
    loaded.search(np.ones(loaded.d))  # so that the kernels compile before any request
    return loaded


index = load()
app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 1 << 20


@app.post("/search")
def search() -> dict[str, Any]:
    try:
        body = request.get_json(force=True)
    except RecursionError:
        raise BadRequest("the JSON is nested too deeply") from None
    if not isinstance(body, dict) or not isinstance(body.get("vector"), list):
        raise BadRequest('send a JSON object such as {"vector": [0.1, 0.2], "k": 10}')
    k = body.get("k", 10)
    if type(k) is not int or not 1 <= k <= MOST_RESULTS:
        raise BadRequest(f"k must be an integer from 1 to {MOST_RESULTS}")
    try:
        (scores,), (ids,) = index.search([body["vector"]], k)
    except (ValueError, TypeError) as error:
        raise BadRequest(str(error)) from None
    found = ids >= 0  # a short row is padded with -inf, which JSON cannot hold
    return {"ids": ids[found].tolist(), "scores": scores[found].tolist()}


@app.get("/health")
def health() -> dict[str, Any]:
    return {"vectors": len(index), "fit": index.correction.fingerprint, "worker": os.getpid()}


@app.errorhandler(HTTPException)
def refuse(error: HTTPException) -> tuple[dict[str, Any], int]:
    return {"error": error.description}, error.code or 500


# gunicorn reads the names below.
bind = "127.0.0.1:8000"
workers = 2
preload_app = True
wsgi_app = "service:app"


def on_reload(server: Any) -> None:
    global index
    try:
        loaded = load()
        if loaded.d != index.d:
            raise ValueError(f"it has {loaded.d} dimensions, and the clients send {index.d}")
    except Exception as error:  # whatever is wrong with the file, the master must live
        server.log.error("Kept the old index, since %s cannot be served: %s", PATH, error)
    else:
        index = loaded
        server.log.info("Serving %d vectors from %s", len(index), PATH)
