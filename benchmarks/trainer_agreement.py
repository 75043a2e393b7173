"""Set `evaluate --data` beside a plain Trainer script, on the same rows and with the same settings."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

from real_tables import TABLES, at_source_proportions, sst2
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from pib_bench import load_protocol
from pib_bench._util.processes import process_pool
from pib_bench.data.own_rows import load_own
from pib_bench.data.selection import Selection
from pib_bench.data.source import table_source
from pib_bench.executors.choice import choose_executor
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.parts import RunId
from pib_bench.results.scoring import score, tally
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.shrink import shrink
from pib_bench.runs.table_sweep import TABLE_SWEEP, mixes_of
from pib_bench.session import Session


def with_trainer(name: str, job: Job) -> dict[Partition, float]:
    """Fine-tune with Trainer's defaults, but for the batch size, and return each partition's error."""
    set_seed(job.id.seed)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    rows = [tokenizer(text) | {"label": label} for text, label in zip(*vars(job.train).values(), strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=64,
            seed=job.id.seed,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
        trainer.train()
        logits = {
            part: trainer.predict(list(map(tokenizer, texts))).predictions
            for part, texts in job.tests.items()
        }
    return score(tally((part, label) for part, found in logits.items() for label in found.argmax(1))).errors


def spread(errors: list[dict[Partition, float]], part: Partition) -> str:
    values = [100 * seed[part] for seed in errors]
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if values[1:] else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an encoder")
    parser.add_argument("sst2", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", help="of real tables, to add CEBaB")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    given = parser.parse_args()
    tables = {"SST-2": sst2(given.sst2)}
    tables |= {"CEBaB": at_source_proportions(given.folder, TABLES[-1])} if given.folder else {}
    executor = choose_executor("local", "auto")
    session = Session(ModelSpec(given.model, truncate=True), Selection([]), executor, given.workers)
    jobs = []
    for keywords in tables.values():
        own = load_own(table_source(keywords["data"], keywords))
        protocol, _ = shrink(load_protocol("quick"), "encoder", own)
        conditions = Conditions(protocol, "encoder", own.rows.task)
        for seed in range(1, given.seeds + 1):
            run = RunId(task="own-data", kind=TABLE_SWEEP.name, seed=seed, rate=mixes_of(conditions).own_rate)
            jobs.append(TABLE_SWEEP.job(run, own.rows, conditions))
    with process_pool(given.workers, apart=given.workers > 1) as pool:
        plain = pool.map(partial(with_trainer, given.model), jobs)
        ours = [
            score(run.confusion).errors for run in session.run_jobs(jobs, protocol.settings.learning_rates[0])
        ]
        found = {"Trainer": list(plain), "ours": ours}
    print("Errors in %, mean ± standard deviation over seeds:", *PARTITIONS)
    for number, table in enumerate(tables):
        for name, errors in found.items():
            seeds = errors[number * given.seeds :][: given.seeds]
            print(table, name, *(spread(seeds, part) for part in PARTITIONS), sep=" | ")


if __name__ == "__main__":
    main()
