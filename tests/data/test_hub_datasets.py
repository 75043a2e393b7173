"""Why a Hub dataset cannot be had, against a stand-in Hub on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


def test_the_true_cause_is_named(tmp_path):
    causes = {
        "lab/status429": "limiting your requests (429)",
        "lab/status503": "out of service (503)",
        "lab/status404": "doesn't exist on the Hub",
        "lab/silent": "cannot be reached",
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-c", SCRIPT, *causes]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=120)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    for cause, line in zip(causes.values(), done.stdout.splitlines(), strict=True):
        assert cause in line


def test_offline_mode_is_named():
    with pytest.raises(PibBenchError, match="HF_HUB_OFFLINE is set"):
        audit(data="lab/name", spurious_regex="a")


def test_a_librarys_error_keeps_its_later_lines():
    assert summarize_error(ValueError("No config.\n  Pick one of: a, b\n")) == "No config. Pick one of: a, b"
    assert len(summarize_error(ValueError("word\n" * 9999))) < 2000
