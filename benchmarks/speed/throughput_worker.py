"""The subprocess that `training_throughput.py` times: pib-bench's training loop, or `transformers.Trainer`.

It reads its settings and all rows from stdin as one line of JSON. Then each line such as `train 2` or
`score 2` makes it process that round's rows, and reply with the seconds taken and its peak memory in bytes.

It also runs on the baseline commit's `pib_bench`, so its top-level imports must exist in that commit too.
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

from pib_bench import load_protocol
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.training.learner import Example, Learner, Setup, Usage
from pib_bench.training.loop import batches

LEARNING_RATE = 1e-5
RECIPE = load_protocol("quick@2").settings.recipe()


def peak_memory_bytes() -> int:
    """Return this process's peak resident memory, which macOS reports in bytes and Linux in kilobytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class PibBenchWorker:
    """Trains and scores with pib-bench's own training loop."""

    def __init__(self, settings: dict[str, Any]) -> None:
        spec = ModelSpec(settings["model"], precision=settings["precision"])
        backbone = load_backbone(spec, torch.device(settings["device"]))
        self._rounds = []
        vocabulary = set()
        for rows in settings["rounds"]:
            examples = [Example(*backbone.tokenize([row["text"]]), row["label"]) for row in rows]
            self._rounds.append(examples)
            for example in examples:
                vocabulary.update(example.tokens)
        self._learner = Learner(Setup(backbone, RECIPE, LEARNING_RATE, 1, sorted(vocabulary), [], Usage()), 0)

    def train(self, round_index: int) -> None:
        for batch in batches(self._rounds[round_index], RECIPE.batch_size):
            self._learner.step(batch)

    def score(self, round_index: int) -> None:
        self._learner.predict([example.tokens for example in self._rounds[round_index]])


class MeanPooledClassifier(nn.Module):
    """A Transformers encoder with a linear head on its mean token state, like pib-bench's classifier.

    `AutoModelForSequenceClassification` would be an unfair comparison: for T5 it also runs the decoder.
    """

    def __init__(self, model: str) -> None:
        # Imported here, because only the current commit runs this class and the baseline may lack the module.
        from pib_bench.models.checkpoint import encoder_of

        super().__init__()
        self.encoder = encoder_of(transformers.AutoModel.from_pretrained(model, dtype=torch.float32))
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, because pib-bench trains without dropout under this protocol."""
        return super().train(False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        pooled = (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        return {"loss": nn.functional.cross_entropy(self.head(pooled), labels)}


class TrainerWorker:
    """Trains with `transformers.Trainer`, on the same batches and with the same hyperparameters."""

    def __init__(self, settings: dict[str, Any]) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(settings["model"])
        self._rounds = [
            [{**tokenizer(row["text"], return_token_type_ids=False), "labels": row["label"]} for row in rows]
            for rows in settings["rounds"]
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
            use_cpu=settings["device"] == "cpu",
            bf16=settings["precision"] == "bfloat16",
        )
        model = MeanPooledClassifier(settings["model"])
        if settings["compiled"]:
            model.encoder.compile(dynamic=True)
        self._trainer = transformers.Trainer(
            model, arguments, transformers.DataCollatorWithPadding(tokenizer), self._rounds[0]
        )
        self._trainer.remove_callback(transformers.PrinterCallback)

    def train(self, round_index: int) -> None:
        self._trainer.train_dataset = self._rounds[round_index]
        self._trainer.train()


def main() -> None:
    # Keep stdout for the replies. Anything that a library prints goes to stderr.
    replies = sys.stdout
    sys.stdout = sys.stderr
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    settings = json.loads(input())
    torch.set_num_threads(settings["threads"])
    worker = TrainerWorker(settings) if settings["trainer"] else PibBenchWorker(settings)
    for line in sys.stdin:
        operation, round_index = line.split()
        started = time.perf_counter()
        getattr(worker, operation)(int(round_index))
        if settings["device"] == "cuda":
            torch.cuda.synchronize()
        print(json.dumps([time.perf_counter() - started, peak_memory_bytes()]), file=replies, flush=True)


if __name__ == "__main__":
    main()
