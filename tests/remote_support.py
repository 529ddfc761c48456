"""A real S3 server and a faulty proxy, both on loopback. Import the fixtures into a `conftest.py`.

def test_it(s3, proxy):
    url = s3.new_url()
    fl.write(rows, url, storage_options=s3.options)
    proxy.fault = every(3, "503")
    fl.open(url, storage_options=proxy.options)
"""

import contextlib
import http.client
import itertools
import json
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import obstore
import pytest

HOST = "127.0.0.1"
KEY, SECRET = "DUMMYACCESSKEY", "dummy-secret-for-loopback-tests"
BUCKET = "feedline"
WEED = shutil.which("weed", path=Path(__file__).parents[1] / ".tools/seaweedfs/bin") or shutil.which("weed")


def free_ports(count):
    """Below the range of outgoing connections, or the server's own could take a port before it listens there."""
    ports = []
    for port in random.SystemRandom().sample(range(20_000, 32_000), 1000):
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise RuntimeError("too few ports are free")


def options_for(port):
    return {
        "endpoint": f"http://{HOST}:{port}",
        "access_key_id": KEY,
        "secret_access_key": SECRET,
        "region": "us-east-1",
    }


class S3Server:
    """SeaweedFS, for the length of a `with` block. `client` reaches its bucket without feedline."""

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="weed-")
        folder = Path(self._folder.name)
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names))))
        self.port, self.options = ports["s3.port"], options_for(ports["s3.port"])
        command = [
            *(WEED, "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=0", "-volume.minFreeSpace=0"),
            *("-master.volumeSizeLimitMB=4096", f"-s3.config={folder}/s3.json"),
            *(f"-filer.localSocket={folder}/filer.sock", f"-s3.localSocket={folder}/s3.sock"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        # By default it makes seven volumes for a bucket, and waits 15 s before the second.
        environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with open(folder / "log", "wb") as log:
            self._process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            self._make_bucket(ports["filer.port"], folder / "log")
        except BaseException:
            self.__exit__()
            raise
        return self

    def _make_bucket(self, filer_port, log):
        self.client = obstore.store.S3Store(BUCKET, config=self.options, client_options={"allow_http": True})
        deadline = time.monotonic() + 90
        while self._process.poll() is None and time.monotonic() < deadline:
            with (
                contextlib.suppress(OSError),
                contextlib.closing(http.client.HTTPConnection(HOST, filer_port)) as filer,
            ):
                socket.create_connection((HOST, self.port)).close()
                filer.request("POST", f"/buckets/{BUCKET}/")
                filer.getresponse().read()
                for _ in range(2):  # After its first write, the server takes no other for 15 s.
                    self.client.put("ready", bytes(1 << 20))
                return
            time.sleep(0.05)
        raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()

    def new_url(self, name="data.feed"):
        return f"s3://{BUCKET}/{uuid.uuid4().hex}/{name}"

    @staticmethod
    def key(url):
        return url.removeprefix(f"s3://{BUCKET}/")

    def listing(self, url):
        """The size of each object under `url`, by its name within it."""
        prefix = f"{self.key(url)}/"
        return {
            each["path"].removeprefix(prefix): each["size"] for each in self.client.list(prefix).collect()
        }

    def get(self, url):
        return bytes(self.client.get(self.key(url)).bytes())

    def put(self, url, content):
        self.client.put(self.key(url), content)

    def upload(self, folder, url):
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            self.put(f"{url}/{file.relative_to(folder)}", file)

    def download(self, url, folder):
        for name in self.listing(url):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.get(f"{url}/{name}"))
        return folder


@dataclass
class Seen:
    """A request that reached the proxy."""

    method: str
    path: str
    fault: str | None = None
    bytes: int = 0
    """Of the response's body."""


def every(period, *faults, when=lambda request: True):
    """A `Proxy.fault` that gives one request in `period` each of `faults` in turn."""
    counter = itertools.count(1)

    def fault(request):
        if when(request):
            turn, left = divmod(next(counter), period)
            return None if left else faults[turn % len(faults)]

    return fault


class Proxy(ThreadingHTTPServer):
    """Passes requests to a port on loopback, after `delay` seconds, and notes them in `seen`.

    `fault(request)` may return "503"; "drop" (close without a word); "stall" (never answer); "lose" (do the
    work, then close); "cut" (send half the body); "damage" (change one byte of it); or, for a bulk delete,
    "keep CODE" (answer with 200, and that error for an object).
    """

    request_queue_size = 256

    def __init__(self, upstream, delay=0.0):
        super().__init__((HOST, 0), _Relay)
        self.upstream, self.delay, self.fault, self.seen = upstream, delay, lambda request: None, []
        self.port, self.options = self.server_port, options_for(self.server_port)
        self.closed = threading.Event()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without the name look-up of the base class.
        self.server_port = self.socket.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up, which is no news here."""

    def downloaded(self, suffix=".arrow"):
        return sum(each.bytes for each in self.seen if each.method == "GET" and each.path.endswith(suffix))


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.server.upstream)) as self.upstream:
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Seen(self.command, self.path)
        fault = request.fault = "drop" if self.server.closed.is_set() else self.server.fault(request)
        self.server.seen.append(request)
        self.server.closed.wait(None if fault == "stall" else self.server.delay)
        self.close_connection |= fault in ("drop", "stall", "lose", "cut")
        if fault == "503":
            self.wfile.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
        if fault and fault.startswith("keep "):
            key = re.search("<Key>.*?</Key>", body.decode())[0]
            error = f"<Error>{key}<Code>{fault[5:]}</Code><Message>Kept</Message></Error>"
            answer = f"<DeleteResult>{error}</DeleteResult>".encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))
            return
        if fault in ("503", "drop", "stall"):
            return
        self.upstream.request(self.command, self.path, body, dict(self.headers))  # The signature covers Host.
        response = self.upstream.getresponse()
        content = response.read()
        if fault == "lose":
            return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if response.getheader("Content-Length") is None:
            self.send_header("Content-Length", len(content))
        self.end_headers()
        half = len(content) // 2
        if fault == "cut":
            content = content[:half]
        elif fault == "damage" and content:
            content = content[:half] + bytes([content[half] ^ 1]) + content[half + 1 :]
        request.bytes = len(content)
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture(scope="session")
def s3():
    if WEED is None:
        pytest.skip("SeaweedFS is not installed; run scripts/install-seaweedfs")
    with S3Server() as server:
        yield server


@pytest.fixture
def proxy(s3):
    with Proxy(s3.port) as running:
        yield running


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Every test starts with an empty default cache, and leaves the user's alone."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder))
    return folder
