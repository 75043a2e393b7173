"""Models and vectors from a mock of the Hub on loopback."""

import hashlib
import json
import shutil
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import peft
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils.tqdm import are_progress_bars_disabled
from transformers import AutoModel

from pib_bench import PibBenchError, explain
from pib_bench.executors.model_files import read_model_files
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.models.word_vectors import locate_vectors
from tiny_models import pickle_weights

COMMIT = "c" * 40
CPU = torch.device("cpu")


class Handler(BaseHTTPRequestHandler):
    """Serves the folders under `served/`. A URL that contains a key of `server.faults` gets that error."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requested_paths.append(path)
        parts = path.removeprefix("/api/models").strip("/").split("/")
        folder = Path("served", *parts[:2])
        for key, fault in self.server.faults.items():
            if key in path:
                return self.answer(*fault)
        if not folder.is_dir():
            return self.answer(404, "RepoNotFound")
        if path.startswith("/api"):
            tree = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0"}
                for f in folder.iterdir()
            ]
            info = {
                "id": "/".join(parts[:2]),
                "sha": COMMIT,
                "siblings": [{"rfilename": f["path"], "size": f["size"]} for f in tree],
            }
            return self.answer(200, body=json.dumps(tree if "tree" in parts else info).encode())
        file = folder / parts[-1]
        if not file.exists():
            return self.answer(404, "EntryNotFound")
        return self.answer(200, body=file.read_bytes())

    do_HEAD = do_GET

    def answer(self, status, code="", body=b""):
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, bert, monkeypatch):
    """A mock Hub with the repository `lab/tiny`. While it runs, looking up any other host fails."""
    shutil.copytree(bert, "served/lab/tiny")
    Path("served/lab/tiny/words.vec").write_text("the 1 2\n")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.faults = {}
    server.requested_paths = []
    url = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr("huggingface_hub.utils._http.time", Mock())
    look_up = socket.getaddrinfo
    other_hosts = []

    def look_up_only_the_mock(host, port, *rest, **options):
        if (host, port) != server.server_address:
            other_hosts.append(host)
            raise OSError("not the mock")
        return look_up(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_only_the_mock)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    assert not other_hosts


def load_info(name):
    return load_backbone(ModelSpec(str(name)), CPU).info


@pytest.mark.parametrize("where", ["/", "/api", "tokenizer_config.json", "model.safetensors"])
@pytest.mark.parametrize(("status", "message"), [(429, "limiting your requests"), (503, "out of service")])
def test_an_outage_is_reported_for_any_file_and_a_cached_model_still_loads(hub, bert, where, status, message):
    hub.faults = {where: [status]}
    with pytest.raises(PibBenchError, match=rf"{message} \({status}\)"):
        load_info("lab/tiny")
    hub.faults = {}
    info = load_info("lab/tiny")
    assert (info.revision, info.weights_hash) == (COMMIT, load_info(bert).weights_hash)
    hub.faults = {"/": [status]}
    assert load_info("lab/tiny") == info


@pytest.mark.parametrize(
    "fetch",
    [
        load_info,
        lambda name: locate_vectors(name, None),
        lambda name: locate_vectors(f"{name}/words.vec", None),
    ],
)
def test_each_hub_failure_names_its_cause(hub, monkeypatch, fetch):
    for message, fault in {
        "limiting your requests": [429],
        "out of service": [503],
        r"is gated.*hf auth login": [403, "GatedRepo"],
        "has no revision": [404, "RevisionNotFound"],
        "Unknown (model|vectors) 'lab/tiny": [404, "RepoNotFound"],
    }.items():
        hub.faults = {"/": fault}
        with pytest.raises(PibBenchError, match=message):
            fetch("lab/tiny")
    hub.shutdown()
    hub.server_close()
    with pytest.raises(PibBenchError, match="cannot be reached"):
        fetch("lab/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PibBenchError, match="HF_HUB_OFFLINE is set"):
        fetch("lab/tiny")


def test_vectors_are_found_with_their_commit(hub):
    for source in ("lab/tiny", "lab/tiny/words.vec"):
        path, commit = locate_vectors(source, None)
        assert (path.read_text(), commit) == ("the 1 2\n", COMMIT)


def test_an_adapter_on_a_pickled_base_loads_offline_and_on_a_worker_without_the_hub(hub, bert, monkeypatch):
    pickle_weights(Path("served/lab/tiny"))
    config = peft.LoraConfig(init_lora_weights=False)
    peft.get_peft_model(AutoModel.from_pretrained(bert), config).save_pretrained("adapter")
    settings = shutil.copytree("adapter", Path("served/lab/adapter")) / "adapter_config.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": "lab/tiny"})
    )
    info = load_info("lab/adapter")
    assert (info.revision, info.weights_hash) == (COMMIT, load_info("adapter").weights_hash)

    files = read_model_files(ModelSpec("lab/adapter", revision=COMMIT))
    hub.requested_paths.clear()
    Path("node").mkdir()
    assert load_backbone(files.unpack(Path("node")), CPU).info.weights_hash == info.weights_hash
    assert not hub.requested_paths
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_info("lab/adapter") == info


def test_custom_code_in_several_files_is_downloaded_only_if_trusted(hub, tmp_path, monkeypatch):
    folder = Path("served/lab/tiny")
    (folder / "parts.py").write_text("from transformers import BertModel\n")
    (folder / "own.py").write_text("from .parts import BertModel\n\nclass Own(BertModel):\n    pass\n")
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModel": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr("sys.path", sys.path[:])
    stock = load_info("lab/tiny")
    assert not any(path.endswith(".py") for path in hub.requested_paths)
    spec = ModelSpec("lab/tiny", trust_remote_code=True)
    custom = load_backbone(spec, CPU).info
    Path("node").mkdir()
    on_worker = load_backbone(read_model_files(spec).unpack(Path("node")), CPU).info
    assert stock.weights_hash != custom.weights_hash
    assert on_worker.weights_hash == custom.weights_hash


@pytest.fixture
def fall_silent(hub, monkeypatch):
    """Call it to make the Hub accept connections and never answer. It returns the requests that follow."""
    unanswered = []

    def wait_until_the_client_leaves(handler):
        unanswered.append(handler.path)
        handler.connection.settimeout(20)
        handler.rfile.read()

    def start():
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
        monkeypatch.setattr(Handler, "do_GET", wait_until_the_client_leaves)
        monkeypatch.setattr(Handler, "do_HEAD", wait_until_the_client_leaves)
        return unanswered

    return start


@pytest.mark.parametrize(("name", "repositories"), [("lab/tiny", 1), ("lab/adapter", 2)])
def test_a_cached_model_loads_while_the_hub_never_answers(bert, fall_silent, name, repositories):
    adapted = peft.get_peft_model(AutoModel.from_pretrained(bert), peft.LoraConfig())
    adapted.save_pretrained("served/lab/adapter")
    settings = Path("served/lab/adapter/adapter_config.json")
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": "lab/tiny"})
    )
    info = load_info(name)
    unanswered = fall_silent()
    start = time.monotonic()
    assert load_info(name) == info
    assert time.monotonic() - start < 15
    assert len(unanswered) == 2 * repositories


@pytest.mark.parametrize("quiet", [False, True])
def test_a_download_has_a_progress_bar_unless_quiet(hub, quiet, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    explain.layers("lab/tiny", rows=8, quiet=quiet, save=False)
    assert ("model.safetensors" in capsys.readouterr().err) != quiet
    assert not are_progress_bars_disabled()
