"""The part of Hugging Face's HTTP interface that a download uses, served from a folder."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "a" * 40


class StandInHub(ThreadingHTTPServer):
    """Each `root/org/repo` is a repository. `refusal` is a status and error code for everything.

    As on the hub, a file is a redirect that carries its hash and size. `tamper` changes the body
    that is sent for a file's name, first byte and right body; a shorter one breaks the connection.
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.storage_url = f"http://localhost:{self.server_port}"
        self.downloads = []
        self.starts = []
        self.authorised = set()
        self.refusal = None
        self.takes_ranges = True
        self.tamper = lambda name, start, body: body
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        org, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        folder = self.server.root / org / name
        if self.headers.get("Authorization"):
            self.server.authorised.add((self.command, rest[0] if rest else "api"))
        if self.server.refusal or not folder.is_dir():
            status, code = self.server.refusal or (401, "RepoNotFound")
            self._send(status, b"{}", {"X-Error-Code": code})
        elif not rest:
            files = [p.relative_to(folder) for p in folder.rglob("*") if p.is_file()]
            siblings = [{"rfilename": str(file)} for file in files]
            info = {"id": f"{org}/{name}", "sha": COMMIT, "siblings": siblings}
            self._send(200, json.dumps(info).encode(), {})
        elif rest[0] == "resolve":
            content = folder.joinpath(*rest[2:]).read_bytes()
            headers = {
                "Location": self.server.storage_url + self.path.replace("/resolve/", "/stored/"),
                "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
                "X-Linked-Size": str(len(content)),
                "X-Repo-Commit": COMMIT,
            }
            self._send(302, b"", headers)
        else:
            self._send_file(folder.joinpath(*rest[2:]))

    def _send_file(self, file):
        body, start, status = file.read_bytes(), 0, 200
        if self.server.takes_ranges and (asked := self.headers.get("Range")):
            first, last = asked.removeprefix("bytes=").split("-")
            start, status = int(first), 206
            body = body[start : int(last or len(body)) + 1]
        self.server.downloads.append(file.name)
        self.server.starts.append(start)
        self._send(
            status, self.server.tamper(file.name, start, body), {"Content-Length": len(body)}
        )

    do_HEAD = do_GET

    def _send(self, status, body, headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass
