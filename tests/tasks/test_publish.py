"""`publish`, tested against a fake Hugging Face Hub on the loopback address."""

import base64
import json
import os
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import datasets
import pytest
from huggingface_hub import close_session, constants

from helpers import COMMAND, TASK
from pib_bench import PibBenchError, load_task, publish
from pib_bench.tasks.release import manifest
from pib_bench.tasks.release import publish as upload

COMMIT = "c" * 40
API = "/api/datasets/lab/pib"


def requests_private(body, default=None):
    fields = json.loads(body)
    if "visibility" in fields:
        return fields["visibility"] == "private"
    return fields.get("private", default)


class FakeHub(BaseHTTPRequestHandler):
    """Answers the requests that `publish` makes, and keeps the repository's state on the server."""

    def do_GET(self):
        tags = [
            {"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": commit}
            for tag, commit in self.server.tags.items()
        ]
        if self.path.partition("?")[0] == API:
            self.answer(200, id="lab/pib", private=self.server.private)
        else:
            is_refs_request = self.path.startswith(f"{API}/refs")
            self.answer(200 if is_refs_request else 404, branches=[], converts=[], tags=tags)

    def do_PUT(self):
        private = requests_private(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.accepts_settings:
            self.server.private = private
        self.answer(200 if self.path == f"{API}/settings" else 404)

    def do_POST(self):
        hub = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer hf_writer":
            self.answer(401, error="Invalid credentials")
        elif self.path == "/api/repos/create":
            exists = hub.private is not None
            if not exists:
                hub.private = requests_private(body, hub.private_by_default)
            self.answer(409 if exists else 200, url=f"{hub.url}/datasets/lab/pib")
        elif self.path == f"{API}/preupload/main":
            files = json.loads(body)["files"]
            self.answer(
                200, files=[file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]
            )
        elif self.path == f"{API}/commit/main":
            hub.private_at_upload = hub.private
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    path = hub.folder / line["value"]["path"]
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(base64.b64decode(line["value"]["content"]))
            self.answer(200, commitOid=COMMIT, commitUrl=f"{hub.url}/datasets/lab/pib/commit/{COMMIT}")
        elif self.path.startswith(f"{API}/tag/"):
            hub.tags[json.loads(body)["tag"]] = self.path.rpartition("/")[2]
            self.answer(200)
        else:
            self.answer(200 if self.path == "/api/validate-yaml" else 404)

    def answer(self, status, **fields):
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHub) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.folder = tmp_path / "hub"
        server.tags = {}
        server.private = None  # The repository does not exist yet.
        server.private_by_default = False
        server.accepts_settings = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_publish_command(hub):
    settings = {
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": "hf_writer",
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
    }
    environment = os.environ | settings | {"HF_HOME": str(hub.folder.parent / "home")}
    command = [*COMMAND, "publish", "lab/pib", "--tasks", TASK]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_publish_uploads_a_loadable_dataset_and_tags_it_once(hub, tmp_path, request):
    process = run_publish_command(hub)
    assert process.returncode == 0, process.stderr
    assert hub.tags == {"2.0.0": COMMIT}
    assert "lab/pib is private." in process.stderr
    uploaded = datasets.load_dataset(str(hub.folder), TASK, cache_dir=str(tmp_path / "hf"))
    assert uploaded["test"].to_list() == load_task(TASK)["test"].to_list()

    with pytest.raises(PibBenchError, match=r"has the tag 2\.0\.0 already"):
        request.getfixturevalue("publish_in_process")()
    assert not (hub.folder / "rows.txt").exists()


@pytest.mark.parametrize("token", ["", "hf_reader"])
def test_a_missing_or_read_only_token_says_how_to_log_in(hub, publish_in_process, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", "no-such-file")
    with pytest.raises(PibBenchError, match="hf auth login"):
        publish_in_process()
    assert not hub.folder.exists()


@pytest.fixture
def publish_in_process(hub, monkeypatch):
    """`publish` in this process, with a build of one small file."""
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        upload, "write_dataset_folder", lambda folder, _: Path(folder, "rows.txt").write_text("rows")
    )
    close_session()
    yield partial(publish, "lab/pib", TASK)
    close_session()


@pytest.mark.parametrize(
    ("before", "by_default", "private", "after"),
    [
        (None, False, True, True),
        (None, False, None, True),
        (None, True, False, False),
        (False, True, None, False),
        (True, False, False, True),
        (False, False, True, True),
        (False, True, False, False),
    ],
)
def test_a_private_repository_is_never_made_public_and_visibility_is_logged(
    hub, publish_in_process, caplog, before, by_default, private, after
):
    hub.private = before
    hub.private_by_default = by_default
    caplog.set_level("INFO", "pib_bench")
    assert publish_in_process(private=private) == f"{hub.url}/datasets/lab/pib"
    assert hub.private_at_upload is after
    assert hub.private is after
    assert f"lab/pib is {'private' if after else 'public'}." in caplog.text


def test_nothing_is_uploaded_if_the_repository_cannot_be_made_private(hub, publish_in_process):
    hub.private = False
    hub.accepts_settings = False
    with pytest.raises(PibBenchError, match="nothing was uploaded"):
        publish_in_process(private=True)
    assert not hub.folder.exists()


def test_changed_rows_are_not_published_under_the_old_version(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    release = manifest.release_of("2.0.0")
    release.tasks[TASK].content_hash = "other rows"
    monkeypatch.setattr(manifest, "read_manifest", lambda: {"2.0.0": release})
    with pytest.raises(PibBenchError, match="new version"):
        publish("lab/pib", TASK)


def test_a_hub_that_never_answers_ends_publishing_with_an_error(publish_in_process, monkeypatch):
    monkeypatch.setattr(upload, "_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(FakeHub, "do_POST", lambda handler: handler.rfile.read())
    with pytest.raises(PibBenchError, match="cannot be reached"):
        publish_in_process()
