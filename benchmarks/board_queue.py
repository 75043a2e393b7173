"""Work through the evaluations that the board lacks. Stop it at any time, and it goes on from there.

The entries are kept in `leaderboard/unfinished/`, and hold all that another machine needs to resume them.
Each evaluation imports the installed `pib_bench`, so install a copy if you edit the code meanwhile.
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
    """One model's evaluation: until its estimate rests on so many `tasks`, or else to the end."""

    model: str
    tasks: int | None = None
    protocol: str = "quick"

    @property
    def output(self) -> Path:
        suffix = "" if self.protocol == "quick" else f".{self.protocol}"
        return LEADERBOARD / "unfinished" / f"{self.model.split('/')[-1]}{suffix}.json"

    def is_done(self) -> bool:
        if not self.output.exists():
            return self._is_filed()
        entry = read_entry(self.output)
        if not entry.partial:
            return True
        estimate = entry.overall and entry.overall.estimate
        return bool(self.tasks and estimate and estimate.tasks >= self.tasks)

    def _is_filed(self) -> bool:
        entries = map(read_entry, (LEADERBOARD / "entries").glob("*.json"))
        protocol = load_protocol(self.protocol)
        return any(entry.model.name == self.model and entry.protocol.extends(protocol) for entry in entries)

    def run(self) -> None:
        # -P keeps a clone in the working folder from hiding the installed package.
        command = [sys.executable, "-P", "-m", "pib_bench", "evaluate", "--model", self.model]
        command += ["--protocol", self.protocol, "--output", str(self.output)]
        # Where a two-sided evaluation finds the model's filed `quick` entry.
        with subprocess.Popen(command, cwd=LEADERBOARD.parent) as process:
            while process.poll() is None and not (self.tasks and self.is_done()):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
            process.terminate()


T5_BASE, GPT2 = "google-t5/t5-base", "openai-community/gpt2"
MODERN_BERT, SMOL_LM = "answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M"
T5_SMALL, ROBERTA, BERT = "google-t5/t5-small", "FacebookAI/roberta-base", "google-bert/bert-base-uncased"
QUEUE = [
    *(Step(model, tasks=6) for model in (T5_BASE, MODERN_BERT, SMOL_LM, GPT2)),
    *(Step(model) for model in (T5_BASE, GPT2)),
    *(Step(model, protocol="two-sided") for model in (T5_SMALL, ROBERTA, BERT)),
    *(Step(model) for model in (MODERN_BERT, SMOL_LM)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="show which steps are done, and run none")
    only_list, failed = parser.parse_args().list, False
    for step in QUEUE:
        if not (only_list or step.is_done()):
            step.run()
        done = step.is_done()
        failed |= not (done or only_list)
        state = "done" if done else "not done"
        print(f"{step.model} under {step.protocol}, {step.tasks or 'all'} tasks: {state}", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
