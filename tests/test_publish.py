"""`publish`, against a stand-in Hub on loopback."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest

from helpers import COMMAND, TASK
from pib_bench import PibBenchError, load_task, publish
from pib_bench.data.release import manifest

COMMIT = "c" * 40
API = "/api/datasets/lab/pib"


class StandInHub(BaseHTTPRequestHandler):
    def do_GET(self):
        tags = [
            {"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": to}
            for tag, to in self.server.tags.items()
        ]
        self.answer(200 if self.path.startswith(f"{API}/refs") else 404, branches=[], converts=[], tags=tags)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer hf_writer":
            self.answer(401, error="Invalid credentials")
        elif self.path == "/api/repos/create":
            self.answer(200, url=f"{hub.url}/datasets/lab/pib")
        elif self.path == f"{API}/preupload/main":
            files = json.loads(body)["files"]
            self.answer(
                200, files=[file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]
            )
        elif self.path == f"{API}/commit/main":
            for file in [
                line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"
            ]:
                (hub.folder / file["path"]).parent.mkdir(parents=True, exist_ok=True)
                (hub.folder / file["path"]).write_bytes(base64.b64decode(file["content"]))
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
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.url, server.folder, server.tags = (
            f"http://127.0.0.1:{server.server_port}",
            tmp_path / "hub",
            {},
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run_publish(hub, token="hf_writer"):
    settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": token, "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
    environment = os.environ | settings | {"HF_HOME": str(hub.folder.parent / "home")}
    command = [*COMMAND, "publish", "lab/pib", "--tasks", TASK]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_publish_uploads_a_loadable_dataset_and_tags_it_once(hub, tmp_path):
    done = run_publish(hub)
    assert done.returncode == 0, done.stderr
    assert hub.tags == {"1.0.0": COMMIT}
    uploaded = datasets.load_dataset(str(hub.folder), TASK, cache_dir=str(tmp_path / "hf"))
    assert uploaded["test"].to_list() == load_task(TASK)["test"].to_list()

    (hub.folder / "README.md").unlink()
    again = run_publish(hub)
    assert again.returncode == 1 and "has the tag 1.0.0 already" in again.stderr
    assert not (hub.folder / "README.md").exists()


@pytest.mark.parametrize("token", ["", "hf_reader"])
def test_a_missing_or_weak_token_says_how_to_log_in(hub, token):
    done = run_publish(hub, token)
    assert done.returncode == 1 and "hf auth login" in done.stderr and "Traceback" not in done.stderr
    assert not hub.folder.exists()


def test_changed_rows_are_not_published_under_the_old_version(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    other = manifest.release_of("1.0.0")
    other.tasks[TASK].content_hash = "other rows"
    monkeypatch.setattr(manifest, "read_manifest", lambda: {"1.0.0": other})
    with pytest.raises(PibBenchError, match="new version"):
        publish("lab/pib", TASK)
