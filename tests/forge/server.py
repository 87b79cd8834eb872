"""A loopback GitHub Enterprise or GitLab, after their REST documentation, over a real git."""

import base64
import json
import os
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support import git, need_program

TOKEN = "token-0123456789abcdef"
TOKEN_VARIABLES = "GITHUB_TOKEN GH_TOKEN GH_ENTERPRISE_TOKEN GITLAB_TOKEN".split()
PNG = b"\x89PNG\r\n\x1a\n a picture"
UPLOAD = f"/uploads/{'a' * 32}/shot.png"
EARLY, LABELLED, LATE = (f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3))


class Forge(ThreadingHTTPServer):
    """Serves issue 7 of one project, whose bare repository is under `root`."""

    def __init__(self, kind, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kind, self.root = kind, root
        self.site = f"http://127.0.0.1:{self.server_port}"
        gitlab = kind == "gitlab"
        self.project = "group/team/calc" if gitlab else "owner/calc"
        self.api = "/api/v4/projects/group%2Fteam%2Fcalc" if gitlab else "/api/v3/repos/owner/calc"
        self.issue_url = f"{self.site}/{self.project}/{'-/issues' if gitlab else 'issues'}/7"
        self.bare = root / f"{self.project}.git"
        self.body, self.comments, self.private = "It subtracts.", [], False
        self.title, self.confidential = "add is wrong", False
        self.faults = {}  # from a path's end to its next answers: (status, headers[, message])
        self.requests, self.drafts = [], []
        self.create_faults = []  # for the next POSTs to the API: a status, or a "lost" answer
        self.closed_drafts, self.forked_drafts = set(), set()  # by number
        self.fields, self.files = {}, {}  # more of the issue; attachments, by name
        self.can_push, self.is_app = True, False
        self.lfs_objects = {}
        self.written = []  # comments with more to them than a text

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def use_tls(self):
        """Serve HTTPS, with a new certificate whose path is returned."""
        need_program("openssl")
        key, certificate = self.root / "key.pem", self.root / "certificate.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=forge -addext"
        files = ["-keyout", key, "-out", certificate]
        command = [*request.split(), "subjectAltName=IP:127.0.0.1", *files]
        subprocess.run(command, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        return certificate

    def branches(self):
        return git(self.bare, "branch", "--format=%(refname:short)").decode().split()

    def post(self, text, author="reporter", time=EARLY):
        if self.kind == "gitlab":
            return {"description": text, "body": text, "author": {"username": author}}
        user = {"login": author, "type": "Bot" if author.endswith("[bot]") else "User"}
        return {"body": text, "user": user, "updated_at": time}

    def issue(self):
        if self.kind == "gitlab":
            own = {"confidential": self.confidential, "web_url": self.issue_url, "state": "opened"}
        else:
            own = {"html_url": self.issue_url, "state": "open"}
        return {"title": self.title} | own | self.post(self.body) | self.fields

    def add_comment(self, text, author, time=LATE):
        self.written.append(self.post(text, author, time) | {"id": len(self.written) + 1})

    def draft(self, number):
        """As the API shows it."""
        sent, url = self.drafts[number - 1], f"{self.site}/drafts/{number}"
        source = 2 if number in self.forked_drafts else 1
        if self.kind == "gitlab":
            ids = {"source_project_id": source, "target_project_id": 1}
            return sent | ids | {"iid": number, "web_url": url}
        head = {"ref": sent["head"], "repo": {"id": source}}
        base = {"ref": sent["base"], "repo": {"id": 1}}
        return {"number": number, "html_url": url, "head": head, "base": base}

    def description(self):
        return self.drafts[-1]["description" if self.kind == "gitlab" else "body"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        forge, url = self.server, urlsplit(self.path)
        given = self.headers.get("Authorization")
        forge.requests.append((url.path, given))
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if given and given.startswith("Basic "):
            given = "Bearer " + base64.b64decode(given[6:]).decode().partition(":")[2]
        known = given == f"Bearer {TOKEN}"
        for ending, answers in forge.faults.items():
            if url.path.endswith(ending) and answers:
                status, headers, message = (*answers.pop(0), "refused by the script")[:3]
                return self.send(status, {"message": message}, headers)
        if ".git/info/lfs/" in url.path:
            return self.lfs(url.path, data) if known else self.send(401, {})
        if ".git/" in url.path:
            if not known and (forge.private or "receive-pack" in self.path):
                return self.send(401, {}, {"WWW-Authenticate": 'Basic realm="git"'})
            if "receive-pack" in self.path and not forge.can_push:
                return self.send(403, {})
            return self.git(url, data)
        if (name := url.path.rpartition("/")[2]) in forge.files:
            return self.send(200, forge.files[name])
        if url.path == "/user-attachments/assets/1":
            return self.send(200, PNG)
        if given and not known:
            return self.send(401, {"message": "Bad credentials"})
        if forge.private and not known:
            return self.send(404, {"message": "Not Found"})
        path = url.path.removeprefix(forge.api)
        if self.command == "GET":
            return self.rest(path, parse_qs(url.query), known)
        if not known:
            return self.send(401, {"message": "Requires authentication"})
        fault = forge.create_faults.pop(0) if self.command == "POST" and forge.create_faults else 0
        answer = (fault, {"message": "refused"}) if fault not in (0, "lost") else None
        answer = answer or self.write(path, json.loads(data))
        return None if fault == "lost" else self.send(*answer)

    do_POST = do_PATCH = do_PUT = do_GET

    def write(self, path, sent):
        forge = self.server
        gitlab = forge.kind == "gitlab"
        drafts, comments = ("/merge_requests", "notes") if gitlab else ("/pulls", "comments")
        if len(sent.get("body", "")) > 65536:
            return 422, {"message": "body is too long (maximum is 65536 characters)"}
        if (self.command, path) == ("POST", drafts):
            key = "source_branch" if gitlab else "head"
            if any(forge.drafts[n - 1][key] == sent[key] for n in self.open_drafts()):
                return 409 if gitlab else 422, {"message": "already exists"}
            forge.drafts.append(sent)
            return 201, forge.draft(len(forge.drafts))
        if (self.command, path) == ("POST", f"/issues/7/{comments}"):
            forge.add_comment(sent["body"], "github-actions[bot]" if forge.is_app else "me")
            return 201, forge.written[-1]
        edited = {drafts: forge.drafts}
        edited["/issues/7/notes" if gitlab else "/issues/comments"] = forge.written
        folder, _, number = path.rpartition("/")
        if self.command == ("PUT" if gitlab else "PATCH") and folder in edited:
            edited[folder][int(number) - 1].update(sent)
            return 200, {}
        return 404, {"message": "Not Found"}

    def open_drafts(self):
        forge = self.server
        return [n for n in range(1, len(forge.drafts) + 1) if n not in forge.closed_drafts]

    def rest(self, path, query, known):
        forge = self.server
        gitlab = forge.kind == "gitlab"
        if path == "/issues/7":
            return self.send(200, forge.issue())
        if re.fullmatch("/api/v[34]/user", path) and known:
            if forge.is_app:
                return self.send(403, {"message": "Resource not accessible by integration"})
            return self.send(200, {"username" if gitlab else "login": "me"})
        if path == UPLOAD and gitlab:
            return self.send(200, PNG)
        if path == f"/issues/7/{'notes' if gitlab else 'comments'}":
            if gitlab and not known:
                return self.send(401, {"message": "401 Unauthorized"})
            posts = [forge.post(text) for text in forge.comments] + forge.written
            if gitlab:
                posts += [forge.post("hidden") | {key: True} for key in ("system", "internal")]
                posts = posts if query.get("sort") == ["asc"] else posts[::-1]
            page, size = int(query["page"][0]), min(100, int(query["per_page"][0]))
            more = {"X-Next-Page": page + 1} if gitlab else {"Link": '<http://x/>; rel="next"'}
            return self.send(
                200, posts[(page - 1) * size :][:size], more if page * size < len(posts) else {}
            )
        if path == ("/merge_requests" if gitlab else "/pulls"):
            assert query["state"] == ["opened" if gitlab else "open"]
            return self.send(200, [forge.draft(number) for number in self.open_drafts()])
        return self.send(404, {"message": "Not Found"})

    def lfs(self, path, data):
        """The batch API, with the basic transfer."""
        if self.command == "PUT":
            self.server.lfs_objects[path.rpartition("/")[2]] = data
            return self.send(200, b"")
        objects = json.loads(data)["objects"]
        for each in objects:
            href = self.server.site + path.removesuffix("batch") + each["oid"]
            each["actions"] = {"upload": {"href": href}}
        return self.send(
            200, {"objects": objects}, {"Content-Type": "application/vnd.git-lfs+json"}
        )

    def git(self, url, data):
        env = os.environ | {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=data, env=env, capture_output=True)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send(int(headers.pop("Status", "200")[:3]), body, headers)

    def send(self, status, body, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
