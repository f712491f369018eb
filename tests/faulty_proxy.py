"""A proxy before an S3 server on loopback, whose faults a test switches on and off."""

import contextlib
import http.client
import random
import socket
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from servers import KEY, SECRET

_PIECE = 2**16
_CODES = {403: "AccessDenied", 409: "ConditionalRequestConflict", 503: "SlowDown"}


@dataclass(frozen=True)
class Request:
    """One request that reached the proxy, as its log and its faults' conditions see it."""

    method: str
    path: str  # "/bucket/key", decoded
    query: str
    size: int
    is_conditional: bool
    access_key: str

    @property
    def is_listing(self):
        return self.method == "GET" and "list-type" in self.query

    @property
    def is_write(self):
        return self.method not in ("GET", "HEAD")


class FaultyProxy:
    """Passes requests on to `upstream`, and logs them in `requests`.

    To switch a fault on, set one of the attributes that `heal` lists, at any time.
    """

    def __init__(self, upstream):
        self.upstream = urlsplit(upstream).netloc
        self.requests = []
        self.replies_dropped = 0
        self._lock = threading.Lock()
        self._random = random.Random(0)
        self._thawed = threading.Event()
        self._link_free_at = 0.0
        self.heal()
        self._server = LoopbackServer(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def heal(self):
        """End every fault."""
        self.fail_share = 0.0  # of requests, answered with 500 or 503 and not passed on
        self.refusing = False  # every connection is closed without an answer
        self.listing_status = None  # such as 403 or 500
        self.read_only = False
        self.strip_conditions = False  # as a server that ignores If-None-Match
        self.bytes_per_s = None  # shared by all connections, in both directions
        self.cut_downloads_after = None  # bytes of each reply
        self.answer = lambda request: None  # or a status, or (status, S3's error code)
        self.stalls = lambda request: False  # whether it waits, until this says otherwise
        self._drops = []
        self.thaw()

    def freeze(self):
        """Requests wait, and are passed on after `thaw` even if their sender has given up."""
        self._thawed.clear()

    def thaw(self):
        self._thawed.set()

    def drop_replies(self, count=1, when=lambda request: request.is_conditional):
        """The next such requests take effect, but their connections close without an answer."""
        with self._lock:
            self._drops += [when] * count

    def count(self, when=lambda request: True):
        return sum(1 for request in list(self.requests) if when(request))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.refusing = True
        self.thaw()
        self._server.shutdown()
        self._server.server_close()

    def _fault(self, request):
        """The error to answer with, if any: a status, or a status and S3's code."""
        with self._lock:
            if self._random.random() < self.fail_share:
                return self._random.choice([500, 503])
        if self.read_only and request.is_write:
            return 403
        return (request.is_listing and self.listing_status) or self.answer(request)

    def _drops_reply(self, request):
        with self._lock:
            for when in self._drops:
                if when(request):
                    self._drops.remove(when)
                    self.replies_dropped += 1
                    return True
        return False

    def _carry(self, size):
        """Wait for as long as the slow link, if there is one, needs for this many bytes."""
        if rate := self.bytes_per_s:
            with self._lock:
                # The slack makes up for sleeps that overshoot.
                start = max(self._link_free_at, time.monotonic() - 0.02)
                until = start + size / rate
                self._link_free_at = until
            time.sleep(max(0, until - time.monotonic()))


class LoopbackServer(ThreadingHTTPServer):
    """An HTTP server that makes no DNS request as it starts."""

    request_queue_size = 256

    def server_bind(self):
        # The base class would look up this host's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    """Serves one connection: applies the proxy's faults, or relays the server's reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError, http.client.HTTPException):  # either side may hang up
            super().handle()

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def _read(self, size):
        body = bytearray()
        while len(body) < size:
            piece = self.rfile.read(min(_PIECE, size - len(body)))
            if not piece:
                raise ConnectionResetError
            self.server.proxy._carry(len(piece))
            body += piece
        return body

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self._read(int(self.headers.get("Content-Length", 0)))
        del self.headers["Transfer-Encoding"]
        body = bytearray()
        while size := int(self.rfile.readline().split(b";")[0], 16):
            body += self._read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve(self):
        proxy = self.server.proxy
        body = self._body()
        path, _, query = self.path.partition("?")
        key = self.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0]
        is_conditional = "If-None-Match" in self.headers
        request = Request(self.command, unquote(path), query, len(body), is_conditional, key)
        proxy.requests.append(request)
        proxy._thawed.wait()
        while proxy.stalls(request) and not proxy.refusing:
            time.sleep(0.01)
        if proxy.refusing:
            return self._hang_up()
        if fault := proxy._fault(request):
            status, code = fault if isinstance(fault, tuple) else (fault, None)
            return self._fail(status, code)
        del self.headers["Expect"]
        headers = dict(self.headers)
        if is_conditional and proxy.strip_conditions:
            headers = self._signed_anew(bytes(body))
        with contextlib.closing(http.client.HTTPConnection(proxy.upstream)) as upstream:
            upstream.request(self.command, self.path, body or None, headers)
            reply = upstream.getresponse()
            if proxy._drops_reply(request):
                reply.read()
                return self._hang_up()
            self._relay(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _signed_anew(self, body):
        """The client's signature covers the header that is left out."""
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        request = AWSRequest("PUT", f"http://{self.server.proxy.upstream}{self.path}", data=body)
        S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(request)
        return dict(request.headers)

    def _fail(self, status, code):
        code = code or _CODES.get(status, "InternalError")
        text = f"<Error><Code>{code}</Code></Error>".encode()
        if self.command == "HEAD":
            text = b""
        self.send_response_only(status)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    def _relay(self, reply):
        proxy = self.server.proxy
        whole = reply.read() if reply.getheader("Content-Length") is None else None
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        if whole is not None:
            self.send_header("Content-Length", len(whole))
        self.end_headers()
        self.wfile.write(whole or b"")
        sent = 0
        while piece := reply.read(_PIECE):
            proxy._thawed.wait()
            if proxy.refusing or sent >= (proxy.cut_downloads_after or float("inf")):
                return self._hang_up()
            proxy._carry(len(piece))
            self.wfile.write(piece)
            sent += len(piece)
