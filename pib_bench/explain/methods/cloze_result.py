"""What `cloze` finds, and how it is shown."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal, Self

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.explain.bars import WIDTH
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.words import printable
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import BLUE, GREY
from pib_bench.stats.estimates import Estimate
from pib_bench.stats.shares import share_of

_EXAMPLES, _GROUPS_DRAWN = 5, 45
_PROMPT_LETTERS, _NAME_LETTERS = 90, 40


class FilledPrompt(BaseModel):
    """One prompt, with the rank of its answer. A tie counts against the answer.

    Attributes:
        tokens: How many the answer has. It is 0 if the model cannot write it, which counts as wrong.
        logprobs: Each candidate's score in nats, best first.
        rank: The answer's place among the candidates. Null if it has no rival.
        control_rank: Its place among the same candidates in another prompt of the group, if there is one.
        unaided: Each of its tokens is the model's first choice in the whole vocabulary.
        vocabulary_rank: Its place in the whole vocabulary, if it is one token.
        first_choice: The token that the model would begin the gap with.
    """

    group: str
    prompt: str
    answer: str
    tokens: int
    candidates: int
    logprobs: dict[str, float]
    rank: int | None
    control_rank: int | None
    unaided: bool
    vocabulary_rank: int | None
    first_choice: str


class ClozeScore(BaseModel):
    """How often the answer is `first` among the candidates, beside the control, chance, and `unaided`."""

    name: str
    prompts: int
    first: Estimate | None
    control: float | None
    chance: float | None
    unaided: Estimate

    @classmethod
    def of(cls, name: str, prompts: Sequence[FilledPrompt]) -> Self:
        ranked = [prompt for prompt in prompts if prompt.rank]
        controls = [prompt.control_rank == 1 for prompt in prompts if prompt.control_rank]
        return cls(
            name=name,
            prompts=len(prompts),
            first=share_of([prompt.rank == 1 for prompt in ranked]) if ranked else None,
            control=fmean(controls) if controls else None,
            chance=fmean(1 / prompt.candidates for prompt in ranked) if ranked else None,
            unaided=share_of([prompt.unaided for prompt in prompts]),
        )


class Cloze(Explanation):
    """How often a language model ranks the right filler of a gap first."""

    method: Literal["cloze"] = "cloze"
    scoring: str
    overall: ClozeScore
    # By relation or task, and by whether the answer is one token.
    groups: list[ClozeScore]
    lengths: list[ClozeScore]
    # Being first, less being first in the control, over the prompts that have both.
    over_control: Estimate | None
    prompts: list[FilledPrompt]
    # A task's gap takes many words as well as its answer, so `unaided` says little there.
    of_tasks: bool = False

    def report(self) -> Iterator[RenderableType]:
        rows = table("", "prompts", "first (95% interval)", "control", "chance", "unaided")
        for score in self._scores(self.groups):
            shares = (
                format_optional(share, ".0%") for share in (score.control, score.chance, score.unaided.value)
            )
            rows.add_row(
                score.name, f"{score.prompts:,}", score.first.brief(".0%") if score.first else "-", *shares
            )
        yield rows
        yield (
            f"\nHow often the answer is first among the candidates, by {self.scoring}. The control ranks "
            "them in another row's prompt. Unaided, it is the first choice in the whole vocabulary"
            + (", which is rare where a task's gap takes many other words." if self.of_tasks else ".")
        )
        examples = table("missed", "answer", "best candidate", "own first token", text_columns=4)
        missed = [one for one in self.prompts if (one.rank > 1 if one.rank else not one.unaided)]
        for one in missed[:_EXAMPLES]:
            best = next(iter(one.logprobs), "-") if one.rank else "-"
            cells = (one.prompt, one.answer, best, one.first_choice.strip() or "(a space)")
            examples.add_row(*(_cut(printable(cell), _PROMPT_LETTERS) for cell in cells))
        if missed:
            yield ""
            yield examples

    def conclusion(self) -> list[str]:
        overall, said = self.overall, []
        if overall.first:
            said.append(
                f"The model ranks the right filler first in {overall.first.written('.0%')} of the prompts, "
                f"where guessing gives {overall.chance:.0%}."
            )
        if gain := self.over_control:
            meaning = (
                "so it does use what the prompt says"
                if gain.low > 0
                else "so these prompts cannot show that it does more than like some fillers"
            )
            said.append(f"With another row's prompt it gets {overall.control:.0%}, {meaning}.")
        if not (self.of_tasks and said):
            said.append(
                f"Given no candidates, it begins with the answer in {overall.unaided.written('.0%')}."
            )
        caveat = f"This rests on {pluralize(overall.prompts, 'prompt')}, and another wording may differ."
        if any(one.tokens > 1 for one in self.prompts):
            caveat += " Answers of several tokens have more chances to lose, so compare models by length too."
        return [" ".join(said), caveat]

    def draw(self) -> Figure:
        scores = self._scores(sorted(self.groups, key=lambda score: -score.prompts)[:_GROUPS_DRAWN])
        figure, places = Figure((WIDTH, 1.7 + 0.3 * len(scores))), range(len(scores))
        axes, ranked = figure.subplots(), {n: score.first for n, score in enumerate(scores) if score.first}
        if ranked:
            axes.barh(list(ranked), [first.value for first in ranked.values()], color=BLUE, label="first")
            lows, highs = ([getattr(first, end) for first in ranked.values()] for end in ("low", "high"))
            axes.hlines(list(ranked), lows, highs, color=GREY)
        marks: dict[str, tuple[str, list[float | None]]] = {
            "control": ("D", [score.control for score in scores]),
            "chance": ("s", [score.chance for score in scores]),
            "unaided": ("o", [score.unaided.value for score in scores]),
        }
        for (name, (marker, shares)), fill in zip(marks.items(), ("#E69F00", "none", "white"), strict=True):
            points = [float("nan") if share is None else share for share in shares]
            axes.plot(points, places, marker, color="black", markerfacecolor=fill, label=name, clip_on=False)
        axes.set_yticks(places, [_cut(score.name, _NAME_LETTERS) for score in scores])
        axes.set(xlim=(0, 1), ylim=(len(scores) - 0.4, -0.6), xlabel="Prompts with the right filler first")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside lower center", ncols=4)
        return figure

    def _scores(self, groups: list[ClozeScore]) -> list[ClozeScore]:
        """List the rows to show, without a split that has one part."""
        return [
            *(score for split in (groups, self.lengths) if len(split) > 1 for score in split),
            self.overall,
        ]


def _cut(text: str, letters: int) -> str:
    return text if len(text) <= letters else f"{text[:letters]}..."
