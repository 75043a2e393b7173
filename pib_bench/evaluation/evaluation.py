"""An evaluation from start to entry."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from rich.console import RenderableType

from pib_bench._util.files import StrPath, output_file, require_saving, stamp
from pib_bench._util.lock import locked
from pib_bench._util.terminal import count
from pib_bench.data.release.manifest import describe_dataset
from pib_bench.data.rows import load_rows
from pib_bench.data.selection import select
from pib_bench.data.tasks import Patterns, find_task
from pib_bench.errors import PibBenchError, option
from pib_bench.evaluation.checkpoints import checkpoints_of
from pib_bench.evaluation.environment import describe_environment, warn_of_unreleased
from pib_bench.evaluation.estimate import TimeLeft, trial_speed
from pib_bench.evaluation.predictions import write_predictions
from pib_bench.evaluation.progress import Reporter, Tracker
from pib_bench.evaluation.versions import Begun, begun_mix, begun_versions
from pib_bench.models.given import Model, Tokenizer
from pib_bench.models.loading import model_name
from pib_bench.reporting.own_data import partition_report
from pib_bench.runs.calibration import calibration_runs
from pib_bench.runs.entry_file import (
    DEFAULT_FOLDER,
    default_path,
    earlier_entry,
    overwrite_advice,
    write_entry,
)
from pib_bench.runs.plan import PlannedRun
from pib_bench.runs.shard import Shard
from pib_bench.runs.shrink import shrink
from pib_bench.runs.summary import make_entry
from pib_bench.schema.entry import ENGINE_VERSION, Entry, EntryHeader
from pib_bench.schema.protocol import Protocol, load_protocol
from pib_bench.session import Session

_log = logging.getLogger(__name__)


def evaluate(
    model: Model,
    *,
    tokenizer: Tokenizer = None,
    revision: str | None = None,
    protocol: StrPath | Protocol = "quick",
    seeds: int | Iterable[int] | None = None,
    tasks: Patterns = None,
    task_dir: StrPath | None = None,
    output: StrPath | None = None,
    overwrite: bool = False,
    save: bool = True,
    device: str = "auto",
    workers: int | None = None,
    random_init: bool = False,
    trust_remote_code: bool = False,
    vectors: StrPath | None = None,
    mode: str = "finetune",
    lora: bool = False,
    precision: str = "auto",
    executor: str = "local",
    shard: str | None = None,
    quiet: bool = False,
    data: Any = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    spurious_column: str | None = None,
    spurious_regex: str | None = None,
    spurious_in: str | None = None,
    spurious_overlap: bool = False,
    spurious_function: Callable[..., object] | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
    mix: str | None = None,
) -> Entry:
    """Run the probes and the sweep on a model, and write its entry. Finished runs are reused.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        protocol: A built-in protocol, such as `quick` or `quick@1`, a TOML file, or a `Protocol`. A name
            alone is the latest version, unless an entry of an earlier one is there to resume.
        seeds: Seeds to add to the protocol's own. With several, intervals include the noise between them.
        tasks: Names, globs or suites, such as `sva-*` or `extended`. By default the protocol's, or `paper`.
        task_dir: A folder of your own grammars and task declarations.
        output: The entry to write or resume. By default, one in `results/`.
        overwrite: Replace an output that holds other results.
        save: False writes no JSON file. The cache is used all the same.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        workers: Runs at a time. By default, as many as cores, memory and GPUs allow.
        random_init: Use the architecture without its pretrained weights.
        trust_remote_code: Run code that comes with the model.
        vectors: Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.
        mode: `finetune`, or `prompt` to put the training rows into a language model's context.
        lora: Train adapters in place of every weight.
        precision: `float32` or `bfloat16`. `auto` takes the latter on a GPU that has it.
        executor: `local`, or `ray` for a Ray cluster.
        shard: `K/N` does the Kth of N parts, for `merge` to join.
        quiet: Print no tables and no progress bar. Messages go to the logger `pib_bench` either way.
        data: Your own table, in place of tasks: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: The label that the shortcut goes with. By default 1, true or yes.
        spurious_column: A column that says where the shortcut holds.
        spurious_regex: The shortcut holds where this is found in the text.
        spurious_in: Search this column alone for `spurious_regex`: one text of a pair, or any other.
        spurious_overlap: The shortcut holds where a pair's second text has no word that the first lacks.
        spurious_function: The shortcut holds where this is true of the text, or of a pair's two texts.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column stay in one fold.
        split_column: A column that says train, validation or test for each row.
        test_data: Your own test rows, in a second table like `data`.
        mix: `data` keeps the table's own proportions, and is the default. `paper` drops `t_only` rows.

    Returns:
        The entry: every run, and the figures that follow from them.

    Raises:
        PibBenchError: The model, the data or an option is bad. That is found before any training.

    Examples:
        >>> entry = evaluate("lstm", protocol="smoke", tasks="npi-plural", save=False, quiet=True)
        >>> [result.rate for result in entry.tasks["npi-plural"].rates]
        [0.0, 0.2]
    """
    return Evaluation(**locals()).run()


class Evaluation:
    """A checked and planned evaluation, which has trained nothing yet. It takes the arguments of `evaluate`.

    Attributes:
        output: The entry that `run` writes, or None with `save=False`.
        estimated_seconds: How long the pending runs should take, from a few training steps. 0 if unknown.
        estimated_range: The least and the most seconds to expect, since models differ in how fast they learn.

    Raises:
        PibBenchError: The model, the data or an option is bad.
    """

    def __init__(
        self,
        model: Model,
        *,
        tokenizer: Tokenizer = None,
        revision: str | None = None,
        protocol: StrPath | Protocol = "quick",
        seeds: int | Iterable[int] | None = None,
        tasks: Patterns = None,
        task_dir: StrPath | None = None,
        output: StrPath | None = None,
        overwrite: bool = False,
        save: bool = True,
        device: str = "auto",
        workers: int | None = None,
        random_init: bool = False,
        trust_remote_code: bool = False,
        vectors: StrPath | None = None,
        mode: str = "finetune",
        lora: bool = False,
        precision: str = "auto",
        executor: str = "local",
        shard: str | None = None,
        quiet: bool = False,
        data: Any = None,
        text_column: str | None = None,
        pair_column: str | None = None,
        label_column: str | None = None,
        positive: str | float | None = None,
        spurious_column: str | None = None,
        spurious_regex: str | None = None,
        spurious_in: str | None = None,
        spurious_overlap: bool = False,
        spurious_function: Callable[..., object] | None = None,
        encoding: str | None = None,
        data_config: str | None = None,
        data_split: str | None = None,
        group_column: str | None = None,
        split_column: str | None = None,
        test_data: Any = None,
        mix: str | None = None,
    ) -> None:
        keywords = dict(locals())
        if isinstance(model, str | os.PathLike) and checkpoints_of(str(model)) != [str(model)]:
            raise PibBenchError(f"{model} stands for checkpoints. Give it to `pib_bench.evaluate_each`.")
        part, latest = Shard.parse(shard), load_protocol(protocol)
        require_saving(output, save)
        path = output_file(DEFAULT_FOLDER / "entry.json" if output is None else output) if save else None
        named = None if output is None else path
        begun = begun_versions(protocol, model_name(model), named) if save and not overwrite else {}
        if data is not None and mix is None and named and not overwrite:
            keywords["mix"] = begun_mix(named)
        self._reporter = Reporter(quiet)
        seeds = list(seeds) if isinstance(seeds, Iterator) else seeds
        earlier = {(found.protocol.version, found.mix): found for found in begun.values()}
        for version, its_mix in (*earlier.values(), Begun(latest, None)):
            chosen = {"mix": its_mix} if data is not None and keywords["mix"] is None else {}
            reports = self._prepare(keywords | chosen, version.with_seeds(seeds), part)
            self.output = named or (part.path(default_path(self._header)) if save else None)
            if self.output in begun:
                advice = option("protocol", f"{latest.name}@{latest.version}")
                _log.warning(
                    "%s",
                    f"{self.output} is of version {version.version}, and goes on as that. "
                    f"For the latest, pass {advice}.",
                )
                break
        for report in reports:
            self._reporter.show(report)
        session, backbone = self._session, self._session.backbone
        self._seen_output = stamp(self.output) if self.output and overwrite else None
        self._take_up_output()
        self._plan.resume()
        threads = session.executor.threads_each(self._workers)
        # Steps on this machine's CPU say nothing about a cluster's GPUs.
        timed_here = session.executor.device_type == backbone.device.type
        speed = trial_speed(self._plan, backbone, threads) if timed_here else 0
        self._time_left = TimeLeft(self._plan, self._workers, speed)
        low, self.estimated_seconds, high = self._time_left.seconds() or (0, 0, 0)
        self.estimated_range = low, high

    def _prepare(self, keywords: dict[str, Any], protocol: Protocol, shard: Shard) -> list[RenderableType]:
        """Open the model and plan its runs under a protocol. Returns what to tell of a user's table."""
        selection = select(keywords, default=protocol.tasks)
        self._own = selection.own
        _log.info("Loading %s and the data...", model_name(keywords["model"]))
        self._session = session = Session.open(keywords, selection)
        model = session.backbone.info
        warn_of_unreleased(session.rows)
        reports: list[RenderableType] = []
        asked = protocol
        if selection.own:
            protocol, shrunk = shrink(protocol, model.kind, selection.own)
            reports = [partition_report(selection.own), *([shrunk] if shrunk else [])]
        if model.prompted:
            # Imported here, since Transformers takes seconds to load and the LSTM does without it.
            from pib_bench.evaluation.context_window import fit_context

            protocol, cut = fit_context(protocol, session.backbone, session.rows, asked)
            reports += [cut] if cut else []
        dataset = describe_dataset(session.rows)
        extra = {run.task for run, _ in calibration_runs(protocol, model.kind)} - dataset.tasks.keys()
        calibration_rows = load_rows([find_task(name, keywords["task_dir"]) for name in extra])
        self._plan = session.plan(protocol, dataset.tasks, calibration_rows, shard)
        self._workers = session.worker_count(sum(run.work for run in self._plan.runs), len(self._plan.runs))
        self._header = EntryHeader(
            engine_version=ENGINE_VERSION,
            model=model,
            dataset=dataset,
            protocol=protocol,
            environment=describe_environment(session.executor, self._workers),
            shares_seed_draws=True,
        )
        return reports

    @property
    def runs(self) -> list[PlannedRun]:
        """Every planned run."""
        return list(self._plan.runs)

    @property
    def pending(self) -> list[PlannedRun]:
        """The runs that neither the cache nor the output holds."""
        return self._plan.pending()

    def show(self) -> None:
        """Print the planned runs and the estimated time."""
        self._reporter.planned_runs(self._plan)
        self._announce()

    def _announce(self) -> None:
        arithmetic = self._session.arithmetic()
        self._reporter.planned(self._header, self._plan, self._time_left.seconds(), arithmetic)

    def run(self) -> Entry:
        """Do the pending runs, and return the entry. It is written after each, so that it can be resumed."""
        plan = self._plan
        self._announce()
        self._save()
        if plan.pending():
            with (
                self._session.start_workers(self._workers) as workers,
                self._reporter.tracking(plan, self._time_left) as tracker,
            ):
                record = partial(self._record, tracker)
                plan.calibrate(workers, record)
                plan.execute(plan.runs, workers, record)
        entry = self._save()
        predictions = write_predictions(entry, self._own, self.output) if self._own and self.output else None
        self._reporter.finished(entry, self.output, predictions)
        return entry

    def _record(self, tracker: Tracker) -> None:
        self._save()
        tracker.update()

    def _take_up_output(self) -> None:
        """Adopt the runs that the output holds. Done before each write too, since commands may share one."""
        if self.output is None:
            return
        seen = stamp(self.output)
        if seen != self._seen_output and (earlier := earlier_entry(self.output, self._header)):
            self._plan.resume(earlier.runs)
            known = {record.key for record in self._plan.records.values()}
            if foreign := sum(run.key not in known for run in earlier.runs):
                raise PibBenchError(
                    f"{self.output} holds {count(foreign, 'run')} from another release or learning rate, "
                    f"which would be lost. {overwrite_advice()}"
                )
        self._seen_output = seen

    def _save(self) -> Entry:
        with locked(self.output):
            self._take_up_output()
            entry = make_entry(self._header, self._plan.records.values())
            if self.output:
                write_entry(entry, self.output)
                self._seen_output = stamp(self.output)
        self._reporter.new_results(entry)
        return entry
