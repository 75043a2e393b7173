"""Three ways to train on the same batches, and a matrix product as the limit."""

import resource
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import torch
import transformers
from torch import Tensor, nn

from pib_bench.data.rows import load_rows
from pib_bench.data.tasks import find_task
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.hub import encoder_of
from pib_bench.models.loading import load_backbone
from pib_bench.runs.job import Job
from pib_bench.runs.kinds import make_job
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.schema.entry import RunId
from pib_bench.schema.protocol import ModelKind, load_protocol
from pib_bench.training.learner import Learner
from pib_bench.training.loop import batches

LEARNING_RATE = 1e-5
_WARM_UP_ROWS = 16
_PRODUCT_SIDE = 2048


@dataclass(frozen=True)
class Case:
    model: str
    job: Job
    threads: int
    device: str = "cpu"


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int


def sweep_job(task: str, kind: ModelKind = "encoder", **changes: int) -> Job:
    """A run under `quick@1`, with some settings changed."""
    quick = load_protocol("quick@1")
    protocol = quick.model_copy(update={"settings": quick.settings.model_copy(update=changes)})
    (rows,) = load_rows([find_task(task)])
    return make_job(RunId(task=task, kind="sweep", seed=1, rate=0.2), rows, protocol, kind)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def clock(device: str) -> float:
    """Read the time, once a GPU has done all that is queued."""
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def matrix_product_flops(device: str) -> float:
    """On one thread, the best of several."""
    torch.set_num_threads(1)
    matrix = torch.randn(_PRODUCT_SIDE, _PRODUCT_SIDE, device=device)
    fastest = float("inf")
    for _ in range(8):
        started = clock(device)
        matrix @ matrix
        fastest = min(fastest, clock(device) - started)
    return 2 * _PRODUCT_SIDE**3 / fastest


@cache
def backbone_of(model: str, device: str = "cpu") -> Backbone:
    return load_backbone(ModelSpec(model), torch.device(device))


def useful_flops(case: Case) -> float:
    """The weight matrices' products on real tokens, forward and backward. Attention itself is not counted."""
    backbone = backbone_of(case.model, case.device)
    layers = nn.Linear | transformers.pytorch_utils.Conv1D
    weights = sum(
        layer.weight.numel()
        for name, layer in backbone.start([]).named_modules()
        if isinstance(layer, layers) and "pooler" not in name
    )
    return 6 * weights * sum(map(len, backbone.tokenize(case.job.train.texts)))


def engine(case: Case) -> Timing:
    torch.set_num_threads(case.threads)
    job = replace(case.job, reference=case.job.reference[:_WARM_UP_ROWS])
    tokenized = TokenizedJob.of(job, backbone_of(case.model, case.device), LEARNING_RATE)
    setup = tokenized.setup
    rows = tokenized.train
    learner = Learner(setup, len(rows))
    learner.step(rows[:_WARM_UP_ROWS], job.recipe.dropout)
    started = clock(case.device)
    for batch in batches(rows, job.recipe.batch_size):
        learner.step(batch, job.recipe.dropout)
    return Timing(clock(case.device) - started, peak_bytes())


class _MeanPooled(nn.Module):
    """T5's own classification class would also run its decoder, which the engine does not."""

    def __init__(self, model: str, dropout: bool) -> None:
        super().__init__()
        self.encoder = encoder_of(transformers.AutoModel.from_pretrained(model, dtype=torch.float32))
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)
        self._dropout = dropout

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self._dropout)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        pooled = (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        return {"loss": nn.functional.cross_entropy(self.head(pooled), labels)}


def _usual_parts(case: Case) -> tuple[nn.Module, list[dict[str, Any]], Any]:
    """The model, the tokenised rows and the collator that pads them."""
    torch.set_num_threads(case.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model)
    rows = [
        {**tokenizer(text, return_token_type_ids=False), "labels": label}
        for text, label in zip(case.job.train.texts, case.job.train.labels, strict=True)
    ]
    model = _MeanPooled(case.model, case.job.recipe.dropout).train().to(case.device)
    return model, rows, transformers.DataCollatorWithPadding(tokenizer)


def plain_loop(case: Case) -> Timing:
    model, rows, collate = _usual_parts(case)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=0)

    def step(batch: Any) -> None:
        model(**collate(batch).to(case.device))["loss"].backward()
        nn.utils.clip_grad_norm_(model.parameters(), case.job.recipe.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    step(rows[:_WARM_UP_ROWS])
    started = clock(case.device)
    for batch in batches(rows, case.job.recipe.batch_size):
        step(batch)
    return Timing(clock(case.device) - started, peak_bytes())


def trainer(case: Case) -> Timing:
    model, rows, collate = _usual_parts(case)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=case.job.recipe.batch_size,
            num_train_epochs=1,
            learning_rate=LEARNING_RATE,
            max_grad_norm=case.job.recipe.clip_norm,
            train_sampling_strategy="sequential",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=case.device == "cpu",
        )
        driver = transformers.Trainer(model, arguments, collate, rows[:_WARM_UP_ROWS])
        driver.remove_callback(transformers.PrinterCallback)
        driver.train()
        driver.train_dataset = rows
        started = clock(case.device)
        driver.train()
        return Timing(clock(case.device) - started, peak_bytes())
