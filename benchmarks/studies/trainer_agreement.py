"""Test whether `evaluate --data` gets the same errors as a plain `transformers.Trainer` script.

Both fine-tune the same encoder on the same rows of SST-2, and optionally of CEBaB, with the same
hyperparameters. It prints each partition's test error, as a mean and standard deviation over seeds.

docs/tables.md reports the results.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

from real_tables import TABLES, source_proportion_options, sst2_options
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
from pib_bench.data.selection import TaskSelection
from pib_bench.data.source import table_source
from pib_bench.executors import choose_executor
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.partitions import PARTITIONS, Partition, confusion_by_partition, score_confusion
from pib_bench.results.records import RunId
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.table_protocol import protocol_for_table
from pib_bench.runs.table_sweep import TABLE_SWEEP, mixes_of
from pib_bench.session import Session

CEBAB = TABLES[-1]


def errors_with_trainer(model_id: str, job: Job) -> dict[Partition, float]:
    """Fine-tune with Trainer's defaults, except for the batch size, and return each partition's error."""
    set_seed(job.id.seed)
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForSequenceClassification.from_pretrained(model_id)
    train_rows = [
        tokenizer(text) | {"label": label}
        for text, label in zip(job.train.texts, job.train.labels, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=64,
            seed=job.id.seed,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = Trainer(model, settings, train_dataset=train_rows, processing_class=tokenizer)
        trainer.train()
        predictions = []
        for partition, texts in job.tests.items():
            logits = trainer.predict(list(map(tokenizer, texts))).predictions
            predictions += [(partition, label) for label in logits.argmax(1)]
    return score_confusion(confusion_by_partition(predictions)).errors


def format_mean_error(errors_by_seed: list[dict[Partition, float]], partition: Partition) -> str:
    percentages = [100 * errors[partition] for errors in errors_by_seed]
    if len(percentages) == 1:
        return f"{percentages[0]:.1f}"
    return f"{fmean(percentages):.1f} ± {stdev(percentages):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an encoder")
    parser.add_argument("sst2", type=Path, help="the file of SST-2's training sentences")
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of real tables, to add CEBaB")
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    options_by_dataset = {"SST-2": sst2_options(arguments.sst2)}
    if arguments.folder:
        options_by_dataset["CEBaB"] = source_proportion_options(arguments.folder, CEBAB)
    executor = choose_executor("local", "auto")
    session = Session(
        ModelSpec(arguments.model, truncate=True), TaskSelection([]), executor, arguments.workers
    )

    # One job for each dataset and seed, with the fraction of counterexamples that the dataset has.
    jobs = []
    for options in options_by_dataset.values():
        table = load_own(table_source(options["data"], options))
        protocol, _ = protocol_for_table(load_protocol("quick"), "encoder", table)
        conditions = Conditions(protocol, "encoder", table.rows.task)
        for seed in range(1, arguments.seeds + 1):
            run = RunId(task="own-data", kind=TABLE_SWEEP.name, seed=seed, rate=mixes_of(conditions).own_rate)
            jobs.append(TABLE_SWEEP.job(run, table.rows, conditions))
    with process_pool(arguments.workers, apart=arguments.workers > 1) as pool:
        trainer_errors = pool.map(partial(errors_with_trainer, arguments.model), jobs)
        our_runs = session.run_jobs(jobs, protocol.settings.learning_rates[0])
        errors_by_implementation = {
            "Trainer": list(trainer_errors),
            "ours": [score_confusion(run.confusion).errors for run in our_runs],
        }

    print("Errors in %, mean ± standard deviation over seeds:", *PARTITIONS)
    for index, dataset in enumerate(options_by_dataset):
        first_job = index * arguments.seeds
        for implementation, errors in errors_by_implementation.items():
            errors_by_seed = errors[first_job : first_job + arguments.seeds]
            cells = [format_mean_error(errors_by_seed, partition) for partition in PARTITIONS]
            print(dataset, implementation, *cells, sep=" | ")


if __name__ == "__main__":
    main()
