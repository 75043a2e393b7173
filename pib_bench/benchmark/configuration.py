"""Check the arguments of `evaluate`, and resolve them into one frozen configuration before a model loads."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from pib_bench._util.files import StrPath, require_writable_folder
from pib_bench._util.keywords import options_of
from pib_bench._util.outputs import Outputs, require_saving
from pib_bench._util.row_files import new_row_file
from pib_bench.benchmark.predictions import TEST_PREDICTIONS_FILE
from pib_bench.benchmark.series import find_checkpoints
from pib_bench.config import EvaluateOptions, ModelOptions
from pib_bench.data.selection import Selection, select_data
from pib_bench.errors import PibBenchError, option_name
from pib_bench.executors import choose_executor
from pib_bench.executors.interface import Executor
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.estimator import Estimator, default_name, is_estimator
from pib_bench.models.loading import Model
from pib_bench.results.protocol import Protocol, load_protocol
from pib_bench.runs.entry_file import DEFAULT_FOLDER, ENTRY_FILE
from pib_bench.runs.shard import Shard
from pib_bench.session import resolve_training_spec


@dataclass(frozen=True)
class EvaluationConfig:
    """Everything that the user chose for one evaluation, checked and with defaults filled in.

    Attributes:
        model: Which model to load, and in which precision.
        data: The benchmark tasks, or the user's table.
        task_dir: A folder with the user's own tasks, which the protocol may name for calibration.
        protocol: The protocol, with any sizes, seeds and learning rate that the user added.
        requested_precision: `auto`, or the precision that the user named.
        shard: The part of the runs that this command does.
        executor: Where the runs are done.
        workers: The number of parallel runs, or None to let the executor choose.
        minutes: The time limit, if there is one.
        output: The entry's file, if the user named one. The default name contains a hash of the weights, so
            it is known only once the model is loaded.
        predictions: The file for each test row's predictions, if the user named one.
        save: Whether to write the entry at all.
        overwrite: Whether to replace an output that holds other results.
    """

    model: ModelSpec
    data: Selection
    task_dir: StrPath | None
    protocol: Protocol
    requested_precision: str
    shard: Shard
    executor: Executor
    workers: int | None
    minutes: float | None
    output: Path | None
    predictions: Path | None
    save: bool
    overwrite: bool


def resolve_config(
    model: Model | Estimator, output: StrPath | None, options: EvaluateOptions
) -> EvaluationConfig:
    """Check the arguments of `evaluate`. This reads the user's table, but loads no model.

    Raises:
        PibBenchError: An option, the table or the output path is bad.
    """
    if isinstance(model, str | os.PathLike) and find_checkpoints(str(model)) != [str(model)]:
        raise PibBenchError(f"{model} stands for checkpoints. Give it to `pib_bench.evaluate_each`.")
    minutes = options["minutes"]
    if minutes is not None and not 0 < minutes < math.inf:
        raise PibBenchError(f"{option_name('minutes')} is a number above 0, not {minutes:g}.")
    shard = Shard.parse(options["shard"])
    protocol = _resolve_protocol(options)
    outputs = Outputs(options["data"], options["test_data"], options["vectors"])
    output_path = _resolve_output(outputs, output, options["save"])
    predictions_path = new_row_file(outputs, options["predictions"], "predictions", TEST_PREDICTIONS_FILE)
    data = select_data(options, options["tasks"], options["task_dir"], default=protocol.tasks)
    data = data.for_protocol(protocol)
    if is_estimator(model):
        spec = _resolve_estimator_spec(model, options)
        executor = choose_executor("local", "cpu")
        protocol = protocol.model_copy(update={"ranked": False})
    elif options["name"] is not None:
        raise PibBenchError(f"{option_name('name')} is for an estimator. A model keeps its own name.")
    else:
        executor = choose_executor(options["executor"], options["device"])
        spec = resolve_training_spec(model, options, data, executor, precision=options["precision"])
    return EvaluationConfig(
        model=spec,
        data=data,
        task_dir=options["task_dir"],
        protocol=protocol,
        requested_precision=options["precision"],
        shard=shard,
        executor=executor,
        workers=options["workers"],
        minutes=minutes,
        output=output_path,
        predictions=predictions_path,
        save=options["save"],
        overwrite=options["overwrite"],
    )


def _resolve_protocol(options: EvaluateOptions) -> Protocol:
    """Load the protocol, and add the user's sizes, seeds and learning rate to it."""
    protocol = load_protocol(options["protocol"]).with_sizes(options["train_rows"], options["test_rows"])
    protocol = protocol.with_seeds(options["seeds"]).with_learning_rate(options["learning_rate"])
    if options["mode"] == "prompt":
        refusal = f"is for fine-tuning, not for {option_name('mode', 'prompt')}."
        if protocol.two_sided:
            raise PibBenchError(f"{option_name('protocol', protocol.name)} {refusal}")
        if protocol.learning_rate:
            raise PibBenchError(f"{option_name('learning_rate')} {refusal}")
    return protocol


def _resolve_estimator_spec(estimator: object, options: EvaluateOptions) -> ModelSpec:
    """Refuse the options that say how to load or train a model, which an estimator decides for itself."""
    declared = options_of(EvaluateOptions)
    for keyword in (*options_of(ModelOptions, without=["revision", "workers"]), "learning_rate"):
        if options.get(keyword) != declared[keyword].default:
            raise PibBenchError(
                f"An estimator trains itself, so it takes no {option_name(keyword)}. "
                "Make that a parameter of the estimator."
            )
    revision = None if options["revision"] is None else str(options["revision"])
    return ModelSpec(options["name"] or default_name(estimator), revision=revision, estimator=estimator)


def _resolve_output(outputs: Outputs, output: StrPath | None, save: bool) -> Path | None:
    """Check that the entry can be written, and return its path if the user named one."""
    require_saving(output, save)
    if output is None and save:
        require_writable_folder(DEFAULT_FOLDER)
    return outputs.optional(output, ENTRY_FILE)
