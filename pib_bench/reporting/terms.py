"""The glossary that pages and printed tables show. `docs/terms.md` repeats it word for word."""

from typing import NamedTuple

from pib_bench.reporting.document import Column, Table
from pib_bench.runs.counts import MAX_SOLVED_ERROR
from pib_bench.runs.probe import MIN_PROBE_ACCURACY
from pib_bench.runs.sweep import SOLVED_F
from pib_bench.runs.verdicts import MAX_LEARNED_ERROR
from pib_bench.stats.correlation import MIN_SHOWN_TASKS


class PartitionExample(NamedTuple):
    """An example sentence for one partition, with the features that hold in it and its label."""

    partition: str
    holds: str
    label: str
    sentence: str


EXAMPLE_TASK = (
    "The label yes means that a sentence is grammatical. In the task sva-base-lexical, for example, the "
    "right feature is that the verb agrees with its subject, and the shortcut is an opening adverb."
)
EXAMPLES = (
    PartitionExample("both", "t and s", "yes", "Often the sister of the doctor thanks the lawyers."),
    PartitionExample("neither", "neither t nor s", "no", "The sister of the doctor thank the lawyers."),
    PartitionExample("s_only", "s alone", "no", "Often the sister of the doctor thank the lawyers."),
    PartitionExample("t_only", "t alone", "yes", "The sister of the doctor thanks the lawyers."),
)
EXAMPLE_TABLE = Table([Column(field.capitalize(), field) for field in PartitionExample._fields], EXAMPLES)
# Each term's definition, in the order in which a page lists them.
TERMS = {
    "t and s": "t is the right feature, which decides the label. s is a shortcut that mostly goes with it.",
    "Partition": "One of four groups of rows: with both t and s, with neither, with s only, or with t only.",
    "s_only": "A row with the shortcut but not the right feature. A model that follows s gets it wrong.",
    "t_only": (
        "A row with the right feature but not the shortcut. A model that says yes only where the shortcut "
        "holds gets it wrong."
    ),
    "Counterexample": (
        "An s_only row in the training set or, under the two-sided protocol, also a t_only row. The rate is "
        "their share of that set."
    ),
    "Verdict": (
        'Which feature won. A model "follows t" or "follows s", or "needs both" if it says yes only where '
        'both hold. One that "did not learn" failed to fit its training rows, or errs on over '
        f"{MAX_LEARNED_ERROR:.0%} of the test rows where s and t agree. Such a run shows no preference."
    ),
    "Worst-group accuracy": (
        "The accuracy on the partition of test rows that the model does worst on, on the rung that gives the "
        "verdict or at a sweep's highest rate. Higher is better. On the benchmark, a run that did not learn "
        "gets 0."
    ),
    "Counterexamples needed": (
        "How many it takes until the model stops accepting the shortcut alone, which is when its error on "
        f"s_only rows falls to {MAX_SOLVED_ERROR:.0%}. This is the one-sided count, and the model may then "
        "still get most t_only rows wrong. Fewer is better."
    ),
    "Two-sided count": (
        "How many counterexamples it takes, half of them s_only and half t_only, until the errors on both "
        f"kinds of row fall to {MAX_SOLVED_ERROR:.0%}. Fewer is better."
    ),
    "Range": (
        'A task\'s brackets hold the counts that its runs leave open, and "or more" means that none was '
        f"enough. A count is unstable if the error fell to {MAX_SOLVED_ERROR:.0%} and then rose again."
    ),
    "Rung": (
        "A fresh fine-tuning run with 0, 2, 4, 8... counterexamples. Those near the count are run. "
        "A rung on which the model did not learn counts as not enough, as do those below it. A task's "
        "verdict is from each seed's rung at or just above its count, or from its last if none was enough."
    ),
    "Mean F": (
        "The paper's score: the macro F1 on test rows, averaged over the rungs or rates. It is 1 at best, "
        "0.667 for the shortcut alone, and about 0.5 for guessing. It leaves out t_only rows, so a model "
        "that needs both features can still score 1."
    ),
    "s-rate*": f"The lowest rate of counterexamples at which F is above {SOLVED_F}.",
    "Probe": "A run that trains the model to detect one feature, s or t, by itself.",
    "MDL": (
        "Minimum description length, or codelength: the bits that a probe's labels cost while it learns "
        "them. Fewer bits mean an easier feature."
    ),
    "Ratio": "MDL(s) / MDL(t). Above 1, the right feature is the easier one.",
    "Kept": f"A task counts in correlations only if both of its probes get {MIN_PROBE_ACCURACY:.0%} right.",
    "Predictability": (
        "How well the ratio orders the kept tasks by mean F, as Spearman's rho: 1 is perfect, and 0 is no "
        f"link. It takes {MIN_SHOWN_TASKS} kept tasks, since fewer often fall in order by chance."
    ),
    "Seed": "What decides a run's training rows and its starting head. Another seed gives other results.",
    "Learning rate": (
        "Each model's is chosen from a grid, by calibration. It can move a count as much as the model does, "
        "and for a rate at the edge of the grid, a better one may lie beyond it."
    ),
    "Minimal pair": (
        'A sentence and a copy with the least change that flips its label, such as "thanks" for "thank".'
    ),
}
# Plainer names for some groups of tasks, whose own titles are keys in saved JSON.
_GROUP_TITLES = {
    "polarity": 'where "ever" may stand',
    "filler-gap": '"who" and its gap',
    "a simpler form of the rule": 'any "who" with any gap',
}


def group_title(title: str) -> str:
    """Return the name to show for a grammar, or for a group of tasks such as `Grammar: polarity`."""
    kind, colon, name = title.rpartition(": ")
    name = _GROUP_TITLES.get(name.lower(), name)
    return f"{kind}: {name}" if colon else name[0].upper() + name[1:]


def count_terms(two_sided: bool) -> tuple[str, ...]:
    """List the keys of `TERMS` that a reader needs beside a table of the counterexamples needed."""
    count = "Two-sided count" if two_sided else "Counterexamples needed"
    return "Counterexample", "t_only", count, "Range"


def count_goal(two_sided: bool) -> str:
    """Say what a model does once it has enough counterexamples, as words that follow "until the model"."""
    if two_sided:
        return f"errs on at most {MAX_SOLVED_ERROR:.0%} of both s_only and t_only rows"
    return "stops accepting the shortcut alone"


def count_note(two_sided: bool) -> str:
    """Define the counterexamples needed, in a note for a table that may be read without the glossary."""
    if two_sided:
        return (
            "The count is of the counterexamples, half s_only and half t_only, needed until the model "
            f"{count_goal(two_sided)}."
        )
    return (
        f"The count is of the s_only counterexamples needed until the model {count_goal(two_sided)}. The "
        "t_only error is the share of rows with the right feature but no shortcut that it then still rejects."
    )


def legend(*terms: str) -> str:
    """Return the definition of t and s, and then that of each of these keys of `TERMS`, one to a line."""
    return "\n".join([TERMS["t and s"], *(f"{term}: {TERMS[term]}" for term in terms)])
