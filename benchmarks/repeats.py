"""Repeat runs of honest entries on this machine, and see what `validate --rerun` makes of them.

The runs are evenly spaced in each entry, so none is picked. Repeats are added to repeats.jsonl as they come.
"""

from pathlib import Path

from pib_bench import read_entry
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.session import Session

REPEATS = Path(__file__).with_name("repeats.jsonl")


def repeat(path: Path, count: int) -> None:
    entry = read_entry(path)
    chosen = [entry.runs[(2 * n + 1) * len(entry.runs) // (2 * count)] for n in range(count)]
    session = Session.reopen(entry.model, {run.task for run in chosen}, "cpu", False)
    rows = {found.task.name: found for found in session.rows}
    for run in chosen:
        job = make_job(run.id, rows[run.task], entry.protocol, entry.model.kind)
        with REPEATS.open("a") as file:
            print(run_job(session.backbone, job, run.learning_rate, run.key).model_dump_json(), file=file)


if __name__ == "__main__":
    import sys

    for path in sys.argv[2:]:
        repeat(Path(path), int(sys.argv[1]))
