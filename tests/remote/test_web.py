"""Web servers, and the read paths of other services, against small servers of our own on loopback."""

import base64
import contextlib
import os
import re
import socket
import ssl
import subprocess
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from remote_rows import flat, rows
from remote_support import HOST

import feedline as fl
from feedline.errors import AccessError, UnreachableError, UsageError


class Files(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, headers = self.server, {}
        server.seen.append(self.path)
        file = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not server.admits(self):
            status, body = 403, f"<Error><Code>Denied</Code>{self.path} {self.headers}</Error>".encode()
        elif not file.is_file():
            status, body = 404, b""
        else:
            status, body = 200, file.read_bytes()
            headers = {"ETag": f'"{file.stat().st_mtime_ns}"', "Last-Modified": self.date_time_string(0)}
            if server.ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
                start, size = int(span[1]), len(body)
                body = body[start : int(span[2]) + 1]
                status = 206 if body else 416
                headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{size}"
        self.send_response(status)
        if status == 200 and "streamed" in self.path:
            headers["Connection"] = "close"
        else:
            headers["Content-Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_GET


@contextlib.contextmanager
def serve(folder, ranges=True, admits=lambda request: True, tls=None):
    with ThreadingHTTPServer((HOST, 0), Files) as server:
        server.folder, server.ranges, server.admits, server.seen = folder, ranges, admits, []
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    fl.write(rows(1500, 1000), folder / "public/rows.feed", shard_size="11MB")
    fl.export(rows(100), folder / "public/a b.parquet")
    return folder


@pytest.mark.parametrize("ranges", [True, False])
def test_stores_and_files_are_read_with_or_without_ranges(site, ranges):
    with serve(site, ranges) as server:
        assert sorted(flat(fl.Loader(fl.open(f"{server.url}/public/rows.feed"), 99, True))) == list(
            range(1500)
        )
        shards = [path for path in server.seen if path.endswith(".arrow")]
        assert ranges or len(shards) <= 3 * len(set(shards))
        assert fl.read(f"{server.url}/public/a%20b.parquet").to_arrow()["id"].to_pylist() == list(range(100))
        with pytest.raises(FileNotFoundError, match="lists no folders"):
            fl.read(f"{server.url}/public/*.parquet")
        with pytest.raises(UsageError, match="can only be read"):
            fl.write(rows(1), f"{server.url}/new.feed")


def test_https_needs_a_trusted_certificate(site, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
    extras = ["-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *command.split(), *extras], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serve(site, tls=tls) as server:
        url = f"{server.url}/public/rows.feed"
        assert flat([fl.open(url, {"root_certificate": certificate.read_text()})[[5]]]) == [5]
        with pytest.raises(fl.errors.StorageError, match="certificate is not trusted"):
            fl.open(url)


@pytest.mark.parametrize("form", ["http://{host}/{path}?token={secret}", "http://me:{secret}@{host}/{path}"])
def test_credentials_in_a_url_are_sent_but_never_kept_or_shown(site, tmp_path, form):
    secret = "open" + "sesame"
    basic = f"Basic {base64.b64encode(f'me:{secret}'.encode()).decode()}"

    def admits(request):
        signed = request.path.endswith(f".parquet?token={secret}") and request.command == "GET"
        return signed or request.headers["Authorization"] == basic

    with serve(site, admits=admits) as server:
        host, path = f"{HOST}:{server.server_port}", "public/a%20b.parquet"
        stored = fl.write(fl.read(form.format(host=host, path=path, secret=secret)), tmp_path / "store")
        assert stored.manifest.writes[0]["inputs"] == [f"{server.url}/public/a b.parquet"]
        assert secret not in (tmp_path / "store/manifest.json").read_text()
        with pytest.raises(AccessError, match="is denied") as caught:
            fl.read(form.format(host=host, path=path, secret=secret + "2"))
        assert secret not in "".join(traceback.format_exception(caught.value))


def test_google_and_azure_urls_reach_their_services(site):
    def admits(request):
        return request.headers["Authorization"].startswith(("Bearer dummy", "SharedKey account:"))

    with serve(site, admits=admits) as server:
        google = {"base_url": server.url, "bearer_token": "dummy"}
        azure = {"endpoint": server.url, "account_name": "account", "account_key": "ZHVtbXk="}
        for scheme, options in (("gs", google), ("az", azure)):
            assert flat([fl.open(f"{scheme}://public/rows.feed", options)[[1400, 3]]]) == [1400, 3]


def test_missing_credentials_are_named(site, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with serve(site) as server:
        options = {"endpoint": server.url, "metadata_endpoint": server.url}
        with pytest.raises(AccessError, match="found no credentials for s3://public"):
            fl.open("s3://public/rows.feed", options)
        assert server.seen == ["/latest/api/token"]
        assert len(fl.open("s3://public/rows.feed", options | {"skip_signature": True})) == 1500


def test_a_file_of_unknown_size_is_refused_at_once(tmp_path):
    (tmp_path / "streamed.csv").write_text("a\n1\n")
    with serve(tmp_path, ranges=False) as server, pytest.raises(OSError, match="does not tell its size"):
        fl.read(f"{server.url}/streamed.csv")


def test_nobody_listening_is_reported():
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        with pytest.raises(UnreachableError, match="has not answered"):
            fl.open(f"http://{HOST}:{reserved.getsockname()[1]}/rows.feed")
