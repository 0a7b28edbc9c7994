"""examples/service.py, under a real gunicorn."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from engines import clustered

from csls_rerank import CSLSIndex

pytest.importorskip("flask")
pytest.importorskip("gunicorn")

ROOT = Path(__file__).parents[1]
PATIENCE = 300  # seconds; only a fault uses them up
QUERY = clustered(1, 3)[0].tolist()


def build(first_id, d=32):
    ids = first_id + np.arange(60)
    return CSLSIndex.build(clustered(60, first_id, d), clustered(80, 2, d, shift=1), ids=ids)


class Service:
    def __init__(self, folder, listener):
        self.file, self.log = folder / "items.csls", folder / "log"
        self.port = listener.getsockname()[1]
        self.index, self.reloads = build(0), 0
        self.index.save(self.file)
        paths = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
        # It inherits a socket that listens already, so no request can come too early.
        self.process = subprocess.Popen(
            [
                *(sys.executable, "-m", "gunicorn", "--config", "python:service"),
                *("--bind", f"fd://{listener.fileno()}", "--error-logfile", self.log),
                *("--timeout", str(PATIENCE)),
            ],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths, "HOME": str(folder), "XDG_RUNTIME_DIR": ""},
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def ask(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def search(self, k=5):
        status, answer = self.ask("/search", json.dumps({"vector": QUERY, "k": k}))
        assert status == 200, answer
        return tuple(answer["ids"])

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def workers(self):
        def booted():
            return re.findall(r"Booting worker with pid: (\d+)", self.log.read_text())

        self.search()  # the log exists by now
        self.wait(lambda: len(booted()) == 2 * (1 + self.reloads))
        return [int(pid) for pid in booted()[-2:]]

    def reload(self):
        """Returns every answer given meanwhile, once the old workers are gone."""
        old, done = self.workers(), threading.Event()
        self.reloads += 1

        def client():
            answers = [self.search()]
            while not done.wait(0.005) and len(answers) < 2000:
                answers.append(self.search())
            return answers

        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(client) for _ in range(3)]
            try:
                self.process.send_signal(signal.SIGHUP)
                self.wait(lambda: not any(map(is_running, old)))
            finally:
                done.set()
        return {answer for client in clients for answer in client.result()}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def best(index, k=5):
    return tuple(index.search(QUERY, k).ids[0].tolist())


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        service = Service(tmp_path_factory.mktemp("service"), listener)
    yield service
    os.killpg(service.process.pid, signal.SIGKILL)
    service.process.wait()


def test_a_new_file_takes_over_without_a_lost_request(service):
    old, service.index = best(service.index), build(1000)
    assert service.search() == old
    service.index.save(service.file)
    assert service.reload() <= {old, best(service.index)}
    assert {service.search() for _ in range(10)} == {best(service.index)} != {old}
    assert service.ask("/health")[1]["fit"] == service.index.correction.fingerprint


@pytest.mark.parametrize("fault", ["flipped bit", "cut short", "missing", "other width"])
def test_a_bad_file_leaves_the_old_index_at_work(service, fault):
    build(2000, 16 if fault == "other width" else 32).save(service.file)
    content = bytearray(service.file.read_bytes())
    content[len(content) // 2] ^= fault == "flipped bit"
    service.file.write_bytes(content[:-9] if fault == "cut short" else content)
    if fault == "missing":
        service.file.unlink()
    refusals = service.log.read_text().count("Kept the old index")
    assert service.reload() == {service.search()} == {best(service.index)}
    assert service.log.read_text().count("Kept the old index") == refusals + 1


def test_a_short_answer_has_no_padding(service):
    assert service.search(100) == best(service.index, 60)


BAD = {
    "no JSON": "{",
    "deep JSON": "[" * 100_000,
    "no object": [QUERY],
    "no vector": {"k": 3},
    "other width": {"vector": QUERY[1:]},
    "empty": {"vector": []},
    "batch": {"vector": [QUERY, QUERY]},
    "texts": {"vector": ["a"] * 32},
    "nulls": {"vector": [None] * 32},
    "objects": {"vector": [{}] * 32},
    "zero": {"vector": [0] * 32},
    "NaN": {"vector": [float("nan")] * 32},
    "vast": {"vector": [10**400] * 32},
    **{f"k={k}": {"vector": QUERY, "k": k} for k in (0, 10**9, 1.5, "3", True, None)},
}


@pytest.mark.parametrize("body", BAD.values(), ids=BAD)
def test_a_bad_request_gets_a_400_with_its_cause(service, body):
    status, answer = service.ask("/search", body if isinstance(body, str) else json.dumps(body))
    assert status == 400
    assert answer["error"]
