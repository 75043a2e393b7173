"""Measure the paper's Figure 2: the LSTM's error on the synthetic tasks, by fraction of counterexamples.

It is `pib-bench evaluate --model lstm --tasks 'synthetic-*'`, with the seven rates of `standard` in place of
the three of `quick`. The entry goes to `data/lstm.synthetic.json`, and the same command resumes it.
`pib-bench report` draws the figure from that file, and docs/results.md shows it.
"""

import argparse
from pathlib import Path

from pib_bench import evaluate, load_protocol

OUTPUT = Path(__file__).with_name("data") / "lstm.synthetic.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int)
    workers = parser.parse_args().workers
    changes = {"name": "quick-seven-rates", "rates": load_protocol("standard").rates}
    protocol = load_protocol("quick").model_copy(update=changes)
    evaluate("lstm", protocol=protocol, tasks="synthetic-*", workers=workers, output=OUTPUT)


if __name__ == "__main__":
    main()
