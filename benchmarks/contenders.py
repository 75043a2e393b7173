"""Ways to train on the same rows, and to score them. `speed.py` runs this file in each contender's process.

It reads a case as a line of JSON, and then times a round for each line such as `train 2` or `score 2`.
The engine's part uses only what the baseline's code has too.
"""

import json
import resource
import sys
import tempfile
import time
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn

from pib_bench.models.backbone import ModelSpec
from pib_bench.models.hub import encoder_of
from pib_bench.models.loading import load_backbone
from pib_bench.results.protocol import load_protocol
from pib_bench.training.learner import Example, Learner, Setup, Usage
from pib_bench.training.loop import batches

LEARNING_RATE = 1e-5
RECIPE = load_protocol("quick@2").settings.recipe()


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Engine:
    def __init__(self, case: dict[str, Any]) -> None:
        spec = ModelSpec(case["model"], precision=case["precision"])
        backbone = load_backbone(spec, torch.device(case["device"]))
        self._rounds = [
            [Example(*backbone.tokenize([row["text"]]), row["label"]) for row in rows]
            for rows in case["rounds"]
        ]
        vocabulary = sorted({token for rows in self._rounds for row in rows for token in row.tokens})
        self._learner = Learner(Setup(backbone, RECIPE, LEARNING_RATE, 1, vocabulary, [], Usage()), 0)

    def train(self, number: int) -> None:
        for batch in batches(self._rounds[number], RECIPE.batch_size):
            self._learner.step(batch)

    def score(self, number: int) -> None:
        self._learner.predict([row.tokens for row in self._rounds[number]])


class MeanPooled(nn.Module):
    """T5's own classification class would also run its decoder, which the engine does not."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self.encoder = encoder_of(transformers.AutoModel.from_pretrained(model, dtype=torch.float32))
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)

    def train(self, mode: bool = True) -> Self:
        """Leave dropout off, as the recipe does."""
        return super().train(False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        pooled = (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        return {"loss": nn.functional.cross_entropy(self.head(pooled), labels)}


class Trainer:
    def __init__(self, case: dict[str, Any]) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(case["model"])
        self._rounds = [
            [{**tokenizer(row["text"], return_token_type_ids=False), "labels": row["label"]} for row in rows]
            for rows in case["rounds"]
        ]
        self._folder = tempfile.TemporaryDirectory()
        arguments = transformers.TrainingArguments(
            self._folder.name,
            per_device_train_batch_size=RECIPE.batch_size,
            num_train_epochs=1,
            learning_rate=LEARNING_RATE,
            max_grad_norm=RECIPE.clip_norm,
            train_sampling_strategy="sequential",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=case["device"] == "cpu",
            bf16=case["precision"] == "bfloat16",
        )
        model = MeanPooled(case["model"])
        if case["compiled"]:
            model.encoder.compile(dynamic=True)
        self._trainer = transformers.Trainer(
            model, arguments, transformers.DataCollatorWithPadding(tokenizer), self._rounds[0]
        )
        self._trainer.remove_callback(transformers.PrinterCallback)

    def train(self, number: int) -> None:
        self._trainer.train_dataset = self._rounds[number]
        self._trainer.train()


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    case = json.loads(input())
    torch.set_num_threads(case["threads"])
    contender = (Trainer if case["trainer"] else Engine)(case)
    for line in sys.stdin:
        work, number = line.split()
        started = time.perf_counter()
        getattr(contender, work)(int(number))
        if case["device"] == "cuda":
            torch.cuda.synchronize()
        print(json.dumps([time.perf_counter() - started, peak_bytes()]), file=replies, flush=True)


if __name__ == "__main__":
    main()
