"""Run the evaluations that the leaderboard still lacks, in the order of `QUEUE`. See docs/leaderboard.md.

You can stop it at any time, and the same command resumes. The entries are kept in `leaderboard/unfinished/`,
and hold all that another machine needs to resume them. Each evaluation imports the installed `pib_bench`, so
install a copy if you edit the code meanwhile.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from pib_bench import load_protocol, read_entry

LEADERBOARD = Path(__file__).resolve().parents[1] / "leaderboard"
# Each model's Hub id, and the protocol.
QUEUE = [
    ("google-t5/t5-base", "two-sided"),
    ("answerdotai/ModernBERT-base", "two-sided"),
    ("openai-community/gpt2", "two-sided"),
    ("HuggingFaceTB/SmolLM2-135M", "two-sided"),
]


def unfinished_path(model: str, protocol: str) -> Path:
    """Return the file of an entry while it is not yet on the leaderboard."""
    return LEADERBOARD / "unfinished" / f"{model.split('/')[-1]}.{protocol}.json"


def is_done(model: str, protocol: str) -> bool:
    """Return whether the entry is complete, in its unfinished file or on the leaderboard."""
    if unfinished_path(model, protocol).exists():
        return not read_entry(unfinished_path(model, protocol)).partial
    entries = map(read_entry, (LEADERBOARD / "entries").glob("*.json"))
    return any(
        entry.model.name == model and entry.protocol.extends(load_protocol(protocol)) for entry in entries
    )


def run(model: str, protocol: str) -> None:
    """Run `pib-bench evaluate` in a subprocess."""
    # -P keeps a clone in the working folder from hiding the installed package.
    command = [sys.executable, "-P", "-m", "pib_bench", "evaluate", "--model", model, "--protocol", protocol]
    # From the repository's root, a two-sided evaluation finds and reuses the model's `quick` entry.
    subprocess.run(
        [*command, "--output", unfinished_path(model, protocol)], cwd=LEADERBOARD.parent, check=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="show which steps are done, and run none")
    list_only = parser.parse_args().list
    failed = False
    for model, protocol in QUEUE:
        if not list_only and not is_done(model, protocol):
            run(model, protocol)
        done = is_done(model, protocol)
        failed |= not (done or list_only)
        print(f"{model} under {protocol}: {'done' if done else 'not done'}", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
