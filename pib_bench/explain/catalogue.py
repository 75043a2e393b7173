"""The methods of `explain`. The command line and the page read this without loading any of them."""

from typing import NamedTuple

from pib_bench._util.keywords import Option
from pib_bench.config import (
    LAYERS_OPTIONS,
    PERTURB_OPTIONS,
    PRIME_OPTIONS,
    REPORT_OPTIONS,
    TASKS,
    ExplainOptions,
    TunedOptions,
)

_ONE_TASK = {
    "task": Option("One task. By default, sva-base-lexical.", "NAME", flags=("--task", "--tasks")),
    "rows": Option("How many rows of each partition to use.", cli_type=int),
}


class Method(NamedTuple):
    """The question that a method answers, and the options of its command: the shared ones, and its own."""

    question: str
    shared: type | dict[str, Option] = TunedOptions
    own: dict[str, Option] = _ONE_TASK


METHODS = {
    "pairs": Method(
        "Does the language model prefer the acceptable twin?",
        ExplainOptions,
        {
            "tasks": TASKS,
            "data": Option("Pairs in BLiMP's JSON Lines.", "FILE"),
            "rows": Option("By default, 100 pairs a task, or all of a file.", cli_type=int),
        },
    ),
    "layers": Method("How easily can s and t be read from each layer?", LAYERS_OPTIONS),
    "saliency": Method("Which words does a prediction depend on?"),
    "reduce": Method("On which few words does a prediction survive?"),
    "perturb": Method("Does a prediction move when it should?", PERTURB_OPTIONS),
    "heads": Method("Which attention heads does the fine-tuned model need?"),
    "prime": Method(
        "Does making a feature easier make the model take it?",
        PRIME_OPTIONS,
        {
            "tasks": TASKS,
            "doses": Option(
                "The numbers of rows to prime on. By default, 128 512 2048.", "N...", cli_type=list[int]
            ),
            "rates": Option(
                "Shares of counterexamples. By default, the protocol's.", "SHARE...", cli_type=list[float]
            ),
        },
    ),
    "tree": Method(
        "Does fine-tuning wear away the parse tree in each layer?",
        own=_ONE_TASK
        | {"trees": Option("The task whose trees are probed. By default, the one trained on.", "NAME")},
    ),
    "neurons": Method("Which single units track s or t, and are they needed?"),
    "context": Method("How far back does the fine-tuned model look?"),
    "cloze": Method(
        "Does the language model rank the right filler first?",
        ExplainOptions,
        {
            "tasks": TASKS,
            "data": Option("Prompts in LAMA's JSON Lines.", "FILE"),
            "template": Option("A wording for its rows, such as '[X] was born in [Y].'", "TEXT"),
            "candidates": Option(
                "How many of a relation's answers to rank in each prompt.", default=10, cli_type=int
            ),
            "rows": Option("By default, 100 prompts a task, or all of a file.", cli_type=int),
        },
    ),
    "sublayers": Method("Which blocks does it need, and in which order?"),
    "report": Method(
        "Run every method that applies, and write one page.",
        REPORT_OPTIONS,
    ),
}
NEEDS_GRAMMAR = (
    "Perturbation edits sentences by a task's grammar, and your own data has none. "
    "`check` adds and removes a shortcut's word in it, and `explain report` runs the methods that take it."
)
