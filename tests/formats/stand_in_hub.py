"""The part of Hugging Face's HTTP interface that a download uses, served from a folder."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "a" * 40


class StandInHub(ThreadingHTTPServer):
    """Each `root/org/repo` is a repository. `refusal` is a status and error code for everything."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.downloads = []
        self.refusal = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        org, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        folder = self.server.root / org / name
        if self.server.refusal or not folder.is_dir():
            status, code = self.server.refusal or (401, "RepoNotFound")
            self._send(status, b"{}", {"X-Error-Code": code})
        elif not rest:
            files = [p.relative_to(folder) for p in folder.rglob("*") if p.is_file()]
            siblings = [{"rfilename": str(file)} for file in files]
            info = {"id": f"{org}/{name}", "sha": COMMIT, "siblings": siblings}
            self._send(200, json.dumps(info).encode(), {})
        else:
            file = folder.joinpath(*rest[2:])
            content = file.read_bytes()
            if self.command == "GET":
                self.server.downloads.append(file.name)
            tag = f'"{hashlib.sha256(content).hexdigest()}"'
            self._send(200, content, {"ETag": tag, "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def _send(self, status, body, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass
