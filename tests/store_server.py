"""A folder on 127.0.0.1, served both as S3's buckets and as a web server's files."""

import base64
import hashlib
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

KEY_ID = "MADEUPKEYID7731"
SECRET = "madeUp/Secret4409"
TOKEN = "madeUpToken5512"
_LOGIN = base64.b64encode(f"{KEY_ID}:{SECRET}".encode()).decode()
_KEYS_PER_PAGE = 1000


class StoreServer(ThreadingHTTPServer):
    """What lies in the folder `private` needs the made-up keys."""

    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.requests = Counter()
        """By the method, or LIST, and the path."""
        self.fault = lambda method, path: None
        """It may give a status to answer with, or "cut" for half of the file."""
        self.heeds_ranges = True
        self.status_of_absent = 404

    def url(self, protocol, path):
        start = "s3:/" if protocol == "s3" else self.address
        return f"{start}/{path.relative_to(self.folder).as_posix()}"

    @property
    def environment(self):
        """With it botocore asks no other host, and reads none of the user's files."""
        return {
            "AWS_ENDPOINT_URL": self.address,
            "AWS_ENDPOINT_URL_S3": self.address,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": TOKEN,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_MAX_ATTEMPTS": "1",
            "AWS_CONFIG_FILE": str(self.folder / "no config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "no credentials"),
            "FSSPEC_CONFIG_DIR": str(self.folder / "no fsspec"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may leave at any time
            super().handle_error(request, client_address)


def _etag(file):
    return f'"{hashlib.sha256(file.read_bytes()).hexdigest()[:32]}"'


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        parts = urlsplit(self.path)
        path, query = unquote(parts.path).strip("/"), dict(parse_qsl(parts.query))
        bucket = path.partition("/")[0]
        method = "LIST" if "list-type" in query else self.command
        self.server.requests[method, path] += 1
        fault = self.server.fault(method, path)
        login = self.headers.get("Authorization", "")
        if fault == 302:
            self._send(302, b"", Location=f"/private/file?signature={TOKEN}")
        elif isinstance(fault, int):
            self._refuse(fault, "InternalError")
        elif bucket == "private" and KEY_ID not in login and _LOGIN not in login:
            self._refuse(403, "AccessDenied")
        elif not (self.server.folder / bucket).is_dir():
            self._refuse(404, "NoSuchBucket")
        elif method == "LIST":
            self._list(self.server.folder / bucket, query)
        else:
            self._send_file(self.server.folder / path, is_cut=fault == "cut")

    do_HEAD = do_GET

    def _send_file(self, file, is_cut):
        if not file.is_file():
            return self._refuse(self.server.status_of_absent, "NoSuchKey")
        body, etag, status = file.read_bytes(), _etag(file), 200
        if self.headers.get("If-Match", etag) != etag:
            return self._refuse(412, "PreconditionFailed")
        if "Range" in self.headers and self.server.heeds_ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            body = body[int(first) : int(last or len(body)) + 1] if first else body[-int(last) :]
            status = 206
        self._send(status, body, is_cut, ETag=etag)

    def _list(self, bucket, query):
        prefix = query.get("prefix", "")
        files = [file for file in (bucket / prefix).rglob("*") if file.is_file()]
        entries = {}
        for file in files:
            key = file.relative_to(bucket).as_posix()
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folder = escape(f"{prefix}{name}/")
                entries[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
            else:
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><ETag>{_etag(file)}</ETag>"
                    f"<Size>{file.stat().st_size}</Size></Contents>"
                )
        first = int(query.get("continuation-token", 0))
        last = first + _KEYS_PER_PAGE
        page = [entries[key] for key in sorted(entries)[first:last]]
        page.append(f"<IsTruncated>{str(last < len(entries)).lower()}</IsTruncated>")
        if last < len(entries):
            page.append(f"<NextContinuationToken>{last}</NextContinuationToken>")
        self._send(200, f"<ListBucketResult>{''.join(page)}</ListBucketResult>".encode())

    def _refuse(self, status, code):
        """As S3 does, it repeats what it was sent."""
        message = escape(str(self.headers))
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        self._send(status, body.encode())

    def _send(self, status, body, is_cut=False, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)
        self.close_connection = is_cut
