"""How a Hub dataset is read, or why it cannot be had, against a stand-in Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from pib_bench import PibBenchError, audit
from pib_bench.errors import summarize_error

# One process for every case, in which the client does not wait between its tries.
SCRIPT = """
import sys, time, pib_bench
time.sleep = lambda seconds: None
for name in sys.argv[1:]:
    try:
        pib_bench.audit(data=name, spurious_regex="a")
    except pib_bench.PibBenchError as error:
        print(error)
"""


class FailingHub(BaseHTTPRequestHandler):
    """Answers with the status in the dataset's name, and hangs up on any other request."""

    def do_GET(self):
        if status := self.path.partition("lab/status")[2][:3]:
            self.send_response(int(status))
            self.send_header("Content-Length", "0")
            if status == "404":
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    do_HEAD = do_GET


COMMIT = "a" * 40
FILES = {
    "README.md": b"Reported symptoms.",
    "train.csv": b"text,label,guess\nseen before,None,None\n",
    "test.csv": b"text,label,guess\nNA,None,None\n fine ,None,Mild\n007,Mild,Mild\nnull,Mild,Mild\n",
}
# Scores the dataset as it is downloaded, and then offline. The library's other hosts are never asked.
SCORING_SCRIPT = """
import datasets, huggingface_hub, json, pib_bench
datasets.config.USE_PARQUET_EXPORT = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
for is_offline in (False, True):
    datasets.config.HF_HUB_OFFLINE = huggingface_hub.constants.HF_HUB_OFFLINE = is_offline
    result = pib_bench.check(data="lab/symptoms", prediction_column="guess", quiet=True)
    rows = {name: scores.rows for name, scores in result.classes.items()}
    print(json.dumps([rows, result.overall.accuracy, [row.text for row in result.wrong]]))
"""


class CsvHub(BaseHTTPRequestHandler):
    """Serves one dataset, which consists of `FILES`."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        body = FILES.get(path.rpartition("/")[2]) if "/resolve/" in path else None
        if path.endswith(f"/tree/{COMMIT}"):
            files = [{"type": "file", "path": name, "size": len(FILES[name]), "oid": name} for name in FILES]
            body = json.dumps(files).encode()
        elif path.startswith("/api/") and "/tree/" not in path:
            body = json.dumps({"id": "lab/symptoms", "sha": COMMIT}).encode()
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("X-Repo-Commit", COMMIT)
        if body:
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
        else:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


def run_against(hub, home, script, *arguments):
    """Run a script in a process whose Hub is a stand-in, and return the lines that it prints."""
    with ThreadingHTTPServer(("127.0.0.1", 0), hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HOME": str(home),
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-c", script, *arguments]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=120)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_csv_files_on_the_hub_keep_a_class_named_none_and_are_read_again_offline(tmp_path):
    results = map(json.loads, run_against(CsvHub, tmp_path, SCORING_SCRIPT))
    assert list(results) == [[{"Mild": 2, "None": 2}, 0.75, [" fine "]]] * 2


def test_the_true_cause_is_named(tmp_path):
    causes = {
        "lab/status429": "limiting your requests (429)",
        "lab/status503": "out of service (503)",
        "lab/status404": "doesn't exist on the Hub",
        "lab/silent": "cannot be reached",
    }
    lines = run_against(FailingHub, tmp_path, SCRIPT, *causes)
    for cause, line in zip(causes.values(), lines, strict=True):
        assert cause in line


def test_offline_mode_is_named():
    with pytest.raises(PibBenchError, match="HF_HUB_OFFLINE is set"):
        audit(data="lab/name", spurious_regex="a")


def test_a_librarys_error_keeps_its_later_lines():
    assert summarize_error(ValueError("No config.\n  Pick one of: a, b\n")) == "No config. Pick one of: a, b"
    assert len(summarize_error(ValueError("word\n" * 9999))) < 2000
