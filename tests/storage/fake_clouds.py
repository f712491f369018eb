"""Servers on loopback for what no emulator offers: ADLS Gen2's folders, and Google's tokens."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from faulty_proxy import LoopbackServer

_DATE = "Thu, 01 Jan 2026 00:00:00 GMT"


@contextlib.contextmanager
def serving(handler, **state):
    """Yields the server, which has `state` as attributes, an `endpoint` and a log of `requests`."""
    with LoopbackServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, endpoint=f"http://127.0.0.1:{server.server_port}", requests=[])
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Recorder(BaseHTTPRequestHandler):
    """Takes any upload. As a proxy, it logs the whole address that the client wanted."""

    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, data=b"", kind="text/xml"):
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.send_header("Content-Type", kind)
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(data)

    def do_PUT(self):
        self.body()
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        self.reply(200)

    def do_CONNECT(self):
        self.server.requests.append((self.path, None))
        self.reply(403)


class Google(Recorder):
    """Also exchanges the outside token "known" for one of Google's."""

    def do_POST(self):
        if parse_qs(self.body().decode())["subject_token"] == ["known"]:
            self.reply(200, json.dumps({"access_token": "granted", "expires_in": 3600}).encode())
        else:
            self.reply(400, b'{"error": "invalid_grant", "error_description": "hush"}')


class DataLake(Recorder):
    """The container "c" of the account "a", whose folders outlive their files.

    The server has `files`, `folders`, and `deletes_folders`: whether an empty one can be deleted.
    """

    def do_PUT(self):
        self.body()
        name = unquote(self.path).removeprefix("/a/c/")
        self.server.files.add(name)
        self.server.folders.update(name[: slash.start()] for slash in re.finditer("/", name))
        self.reply(201)

    def do_GET(self):
        prefix = parse_qs(urlsplit(self.path).query).get("prefix", [""])[0]
        kinds = dict.fromkeys(self.server.files, "file")
        kinds |= dict.fromkeys(self.server.folders, "directory")
        blobs = "".join(
            f"<Blob><Name>{name}</Name><Properties><Last-Modified>{_DATE}</Last-Modified>"
            "<Content-Length>0</Content-Length><Content-Type>text/plain</Content-Type>"
            f"<ResourceType>{kind}</ResourceType></Properties></Blob>"
            for name, kind in sorted(kinds.items())
            if name.startswith(prefix)
        )
        self.reply(200, f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode())

    def do_POST(self):
        names = re.findall(r"DELETE \S*?/c/(\S+) HTTP", self.body().decode())
        parts = [
            f"--b\r\nContent-Type: application/http\r\nContent-ID: {number}\r\n\r\n"
            f"HTTP/1.1 {self._delete(unquote(name))}\r\n\r\n"
            for number, name in enumerate(names)
        ]
        self.reply(202, "".join([*parts, "--b--\r\n"]).encode(), "multipart/mixed; boundary=b")

    def _delete(self, name):
        files = self.server.files
        folders = self.server.folders
        if name in folders and not self.server.deletes_folders:
            return "400 The requested operation is not supported on a directory."
        if any(other.startswith(f"{name}/") for other in files | folders):
            return "409 This operation is not permitted on a non-empty directory."
        if name not in files | folders:
            return "404 The specified blob does not exist."
        files.discard(name)
        folders.discard(name)
        return "202 Accepted"
