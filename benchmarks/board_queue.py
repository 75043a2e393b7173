"""Run the evaluations that the leaderboard still lacks, in the order of `QUEUE`. See docs/leaderboard.md.

You can stop it at any time, and the same command resumes. The entries are kept in `leaderboard/unfinished/`,
and hold all that another machine needs to resume them. Each evaluation imports the installed `pib_bench`, so
install a copy if you edit the code meanwhile.
"""

import argparse
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pib_bench import load_protocol, read_entry

LEADERBOARD = Path(__file__).resolve().parents[1] / "leaderboard"
POLL_SECONDS = 10


class Step(NamedTuple):
    """One model's evaluation.

    Attributes:
        model: The model's Hub id.
        tasks: Stop once the entry has an estimate from this many tasks. If None, run to the end.
        protocol: The protocol's name.
    """

    model: str
    tasks: int | None = None
    protocol: str = "quick"

    @property
    def output(self) -> Path:
        """The file of the entry while it is not yet on the leaderboard."""
        suffix = "" if self.protocol == "quick" else f".{self.protocol}"
        return LEADERBOARD / "unfinished" / f"{self.model.split('/')[-1]}{suffix}.json"

    def is_done(self) -> bool:
        """Return whether the entry is complete, or has as many tasks as this step asks for."""
        if not self.output.exists():
            return self._is_on_leaderboard()
        entry = read_entry(self.output)
        if not entry.partial:
            return True
        if not self.tasks or not entry.overall or not entry.overall.estimate:
            return False
        return entry.overall.estimate.tasks >= self.tasks

    def _is_on_leaderboard(self) -> bool:
        entries = map(read_entry, (LEADERBOARD / "entries").glob("*.json"))
        protocol = load_protocol(self.protocol)
        return any(entry.model.name == self.model and entry.protocol.extends(protocol) for entry in entries)

    def run(self) -> None:
        """Run `pib-bench evaluate` in a subprocess, until it exits or has finished enough tasks."""
        # -P keeps a clone in the working folder from hiding the installed package.
        command = [sys.executable, "-P", "-m", "pib_bench", "evaluate", "--model", self.model]
        command += ["--protocol", self.protocol, "--output", str(self.output)]
        # From the repository's root, a two-sided evaluation finds and reuses the model's `quick` entry.
        with subprocess.Popen(command, cwd=LEADERBOARD.parent) as process:
            while process.poll() is None and not (self.tasks and self.is_done()):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
            process.terminate()


BERT = "google-bert/bert-base-uncased"
GPT2 = "openai-community/gpt2"
MODERN_BERT = "answerdotai/ModernBERT-base"
ROBERTA = "FacebookAI/roberta-base"
SMOL_LM = "HuggingFaceTB/SmolLM2-135M"
T5_BASE = "google-t5/t5-base"
T5_SMALL = "google-t5/t5-small"
QUEUE = [
    *(Step(model, tasks=6) for model in (T5_BASE, MODERN_BERT, SMOL_LM, GPT2)),
    *(Step(model) for model in (T5_BASE, GPT2)),
    *(Step(model, protocol="two-sided") for model in (T5_SMALL, ROBERTA, BERT)),
    *(Step(model) for model in (MODERN_BERT, SMOL_LM)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="show which steps are done, and run none")
    list_only = parser.parse_args().list
    failed = False
    for step in QUEUE:
        if not list_only and not step.is_done():
            step.run()
        done = step.is_done()
        if not list_only and not done:
            failed = True
        state = "done" if done else "not done"
        print(f"{step.model} under {step.protocol}, {step.tasks or 'all'} tasks: {state}", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
