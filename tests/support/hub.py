"""A Hugging Face hub on loopback. As there, large files are a redirect to another server."""

import hashlib
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = "hf_made_up"


@dataclass
class Request:
    method: str
    file: str
    is_to_store: bool
    token: str | None
    start: int
    time: float = field(default_factory=time.monotonic)


@dataclass
class Hub:
    url: str = ""
    store_url: str = ""
    commits: dict = field(default_factory=dict)  # (repository, revision) to a commit.
    files: dict = field(default_factory=dict)  # A commit to its names and their contents.
    requests: list = field(default_factory=list)

    gated: set = field(default_factory=set)
    renamed: dict = field(default_factory=dict)
    has_ranges: bool = True
    prefix: str = ""  # The path of its endpoint. Requests below it are redirected to the root.

    errors: list = field(default_factory=list)  # Statuses and headers for the next requests.
    hidden: dict = field(default_factory=dict)  # A file to the headers of its next 404s.

    # Gives what the store is to send in place of the rest of a file, which it has announced.
    tamper: object = field(default_factory=lambda: lambda _, rest: rest)

    def publish(self, repository, files, revision="main"):
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.commits |= {(repository, revision): commit, (repository, commit): commit}
        self.files[commit] = files
        return commit

    def fetched(self):
        return sorted(
            each.file
            for each in self.requests
            if each.method == "GET" and each.is_to_store == is_large(each.file)
        )


def is_large(name):
    return name.endswith(".safetensors")


def etag_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers, size=0):
        self.send_response(status)
        for name, value in {"Content-Length": size, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_file(self, name, content, headers):
        hub = self.server.hub
        start = self.start if hub.has_ranges else 0
        if start > 0:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"

        self.reply(206 if start > 0 else 200, headers, len(content) - start)
        if self.command == "GET":
            self.wfile.write(
                hub.tamper(name, content[start:]) if is_large(name) else content[start:]
            )

    def refusal(self, repository, revision, name):
        hub = self.server.hub
        if hub.errors:
            return hub.errors.pop(0)
        if hub.hidden.get(name):
            return 404, hub.hidden[name].pop(0)
        if (repository, "main") not in hub.commits:
            return 401, {"X-Error-Code": "RepoNotFound"}
        if repository in hub.gated and self.token != f"Bearer {TOKEN}":
            return 401 if self.token is None else 403, {"X-Error-Code": "GatedRepo"}
        if (repository, revision) not in hub.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}

        commit = hub.commits[repository, revision]
        if name not in hub.files[commit]:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        return None

    def serve_hub(self):
        hub = self.server.hub
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        revision = unquote(revision)

        if hub.prefix and self.path.startswith(hub.prefix):
            return self.reply(307, {"Location": self.path.removeprefix(hub.prefix)})
        if repository in hub.renamed:
            return self.reply(307, {"Location": f"/{hub.renamed[repository]}/resolve/{rest}"})
        if refusal := self.refusal(repository, revision, name):
            return self.reply(*refusal)

        commit = hub.commits[repository, revision]
        content = hub.files[commit][name]
        etag = f'"{etag_of(name, content)}"'
        if not is_large(name):
            return self.send_file(name, content, {"X-Repo-Commit": commit, "ETag": f"W/{etag}"})

        linked = {"X-Repo-Commit": commit, "X-Linked-Etag": etag, "X-Linked-Size": len(content)}
        return self.reply(302, linked | {"Location": f"{hub.store_url}/{commit}/{name}"})

    def do_GET(self):
        hub = self.server.hub
        name = self.path.rpartition("/")[2]
        self.token = self.headers["Authorization"]
        self.start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        hub.requests.append(
            Request(self.command, name, self.server.is_store, self.token, self.start)
        )

        if self.server.is_store:
            commit, path = self.path[1:].split("/", 1)
            self.send_file(name, hub.files[commit][path], {})
        else:
            self.serve_hub()

    def do_HEAD(self):
        self.do_GET()


@contextmanager
def serving(hub, is_store):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub, server.is_store = hub, is_store
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def start_hub():
    hub = Hub()
    with serving(hub, False) as hub.url, serving(hub, True) as hub.store_url:
        yield hub
