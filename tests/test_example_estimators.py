"""The three estimators in `examples/`, run as the manual runs them, but with tiny models."""

import json
import math
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas
import pytest
import torch
from transformers import AddedToken, AutoModelForCausalLM, AutoTokenizer

import pib_bench
from helpers import ROOT, TASK
from tiny_models import VOCABULARY, save_tiny, save_tokenizer, tiny_config

KEY = "sk-not-a-real-key-8f3a"
CHAT = ["evaluate", "--estimator", "examples.chat_model:from_environment", "--tasks", TASK]
CHAT += ["--train-rows", "8", "--test-rows", "1", "--output", "chat.json"]


@pytest.fixture(autouse=True)
def importable_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_words_alone_follow_the_shortcut_and_never_learn_the_right_feature(cli):
    arguments = ["--estimator", "examples.tfidf:estimator", "--tasks", TASK, "--output", "entry.json"]
    assert cli("evaluate", *arguments)[0] == 0
    task = pib_bench.read_entry("entry.json").tasks[TASK]
    assert (task.rates[0].verdict, task.counterexamples_needed.least) == ("spurious", 513)
    assert task.probe_s_accuracy > 0.99
    assert task.probe_t_accuracy < 0.6


def test_the_manuals_code_runs(capsys):
    page = (
        (ROOT / "docs/own-loop.md").read_text().replace('name="tfidf"', f'protocol="smoke", tasks="{TASK}"')
    )
    namespace = {}
    for block in page.split("```python\n")[1:]:
        exec(block.split("```")[0], namespace)
    assert namespace["scores"]["f"] == pytest.approx(0.667, abs=0.01)


@pytest.fixture
def trainer_example():
    from transformers import logging

    verbosity = logging.get_verbosity()
    from examples import logit_adjustment

    yield logit_adjustment
    logging.set_verbosity(verbosity)


def test_the_trainer_loops_run_and_compare(trainer_example):
    options = {"model_name": str(save_tiny("bert", "bert")), "learning_rate": 1e-2, "epochs": 2}
    entries = [
        pib_bench.evaluate(
            trainer_example.FineTuned(adjust_logits=adjust, **options),
            name=f"adjust {adjust}",
            protocol="smoke",
            tasks=TASK,
            train_rows=256,
            quiet=True,
        )
        for adjust in (True, False)
    ]
    assert [entry.model.revision for entry in entries] == [None, None]
    assert entries[1].tasks[TASK].rates[0].verdict == "spurious"
    assert list(pib_bench.compare(entries, quiet=True).tasks[TASK]) == ["adjust True", "adjust False"]


def test_only_the_adjusted_loop_gets_offsets_that_favour_the_label(trainer_example, bert, monkeypatch):
    datasets = []
    monkeypatch.setattr(
        trainer_example.AdjustedTrainer, "train", lambda self: datasets.append(self.train_dataset)
    )
    for adjust in (False, True):
        trainer_example.FineTuned(str(bert), adjust).fit(["often kings", "the kings"] * 8, [1, 0] * 8)
    plain, adjusted = datasets
    assert {tuple(row["offsets"]) for row in plain} == {(0, 0)}
    assert all(math.exp(row["offsets"][row["labels"]]) > 0.7 for row in adjusted)


def test_the_adjusted_loss_is_that_of_a_product_of_experts(trainer_example):
    class Outputs:
        logits = torch.tensor([[0.0, math.log(3)]])

    inputs = {"labels": torch.tensor([0]), "offsets": torch.tensor([[0.9, 0.1]]).log()}
    loss = trainer_example.AdjustedTrainer.compute_loss(None, lambda: Outputs, inputs)
    assert loss.item() == pytest.approx(-math.log(0.25 * 0.9 / (0.25 * 0.9 + 0.75 * 0.1)))


@pytest.fixture
def use_server(monkeypatch):
    """Return a function that points the example at a port of this machine."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def use(port, model="mock"):
        monkeypatch.setenv("CHAT_URL", f"http://127.0.0.1:{port}/v1")
        monkeypatch.setenv("CHAT_MODEL", model)

    return use


class MockChat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers["Authorization"], request))
        status, text = self.server.answer(request["messages"])
        body = {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}
        content = json.dumps(body if status == 200 else {"error": text}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_server(use_server):
    with HTTPServer(("127.0.0.1", 0), MockChat) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_server(server.server_port)
        yield server
        server.shutdown()


def written_text(cache):
    paths = [*Path().glob("*.json"), *Path().glob("*.csv"), *(cache / "runs").glob("*")]
    return "".join(path.read_text() for path in paths)


def test_a_chat_model_gets_the_rows_and_the_key_and_no_file_does(cli, mock_server, monkeypatch, cache):
    monkeypatch.setenv("CHAT_API_KEY", KEY)
    mock_server.answer = lambda messages: (200, " B." if len(messages[-1]["content"]) % 2 else "A")
    code, printed = cli(*CHAT, "--predictions", "rows.csv")
    assert code == 0
    rows = pandas.read_csv("rows.csv")
    assert (rows.prediction == rows.text.str.len() % 2).all()
    authorization, request = mock_server.requests[0]
    train = pib_bench.training_set(TASK, rate=0, seed=1, size=8)
    turns = [message["content"] for message in request["messages"][1:-1]]
    assert (turns[::2], turns[1::2]) == (train["text"][:], ["AB"[label] for label in train["label"]])
    assert authorization == f"Bearer {KEY}"
    assert KEY not in printed + written_text(cache)


def test_a_key_that_the_server_quotes_is_not_printed(cli, mock_server, monkeypatch, cache):
    monkeypatch.setenv("CHAT_API_KEY", KEY)
    mock_server.answer = lambda _: (401, f"Incorrect API key provided: {KEY}")
    code, printed = cli(*CHAT)
    assert code != 0
    assert "Incorrect API key" in printed
    assert KEY not in printed + written_text(cache)


@pytest.mark.parametrize("answer", ["A or B", "Absolutely", "", None])
def test_an_answer_that_is_no_label_is_an_error(cli, mock_server, monkeypatch, answer):
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    mock_server.answer = lambda _: (200, answer)
    code, printed = cli(*CHAT)
    assert code != 0
    assert "neither A nor B" in printed
    assert "hf_private" not in mock_server.requests[0][0]


def save_model_that_answers_b(folder):
    """Save a tiny chat model whose next token is "B", and after that the end of the text."""
    save_tokenizer(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([AddedToken("B", normalized=False)])
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}."
    tokenizer.save_pretrained(folder)
    b, end = tokenizer.convert_tokens_to_ids("B"), VOCABULARY["<eos>"]
    config = tiny_config("llama", vocab_size=len(tokenizer), tie_word_embeddings=False, eos_token_id=end)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        model.model.embed_tokens.weight[:, 0] = 1
        model.model.embed_tokens.weight[b, 0] = -1
        model.lm_head.weight[[b, end], 0] = torch.tensor([1.0, -1.0])
    model.save_pretrained(folder)


def test_a_chat_model_behind_transformers_serve(cli, use_server):
    pytest.importorskip("uvicorn")
    model = Path("model").resolve()
    save_model_that_answers_b(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, "--device", "cpu"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            use_server(port, str(model))
            code, printed = cli(*CHAT)
        finally:
            server.kill()
    assert code == 0, printed
    task = pib_bench.read_entry("chat.json").tasks[TASK]
    assert task.rates[0].errors == {"both": 0, "neither": 1, "s_only": 1, "t_only": 0}
