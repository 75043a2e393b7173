"""Reproduce the paper's Figure 2: the LSTM's error on the synthetic tasks, by fraction of counterexamples.

It does the fine-tuning runs of `pib-bench evaluate --model lstm --protocol quick@1 --tasks 'synthetic-*'`,
but cuts that command's long probes down to two rows. It prints the errors and draws the figure.

docs/results.md shows the figure.
"""

import argparse

from pib_bench import evaluate, load_protocol
from pib_bench._util.outputs import Outputs
from pib_bench.reporting.charts import draw_charts
from pib_bench.reporting.entry.charts import error_charts
from pib_bench.reporting.plotting import claim_figure_file, figure_style, save_figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", help="the .svg, .pdf or .png file to write")
    parser.add_argument("--tasks", default="synthetic-*")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    path = claim_figure_file(Outputs(), arguments.figure)
    quick = load_protocol("quick@1")
    overrides = quick.overrides | {"synthetic": quick.overrides["synthetic"] | {"mdl_rows": 2}}
    protocol = quick.model_copy(update={"name": "quick-sweep", "overrides": overrides})
    entry = evaluate("lstm", protocol=protocol, tasks=arguments.tasks, workers=arguments.workers, quiet=True)
    for name, task in entry.tasks.items():
        print(name, *(f"{result.rate:g}: {result.errors}" for result in task.rates), sep="\n  ")
    with figure_style():
        save_figure(draw_charts(error_charts(entry)), path)


if __name__ == "__main__":
    main()
