"""Does a language model rank the right filler of a gap first, as in LAMA (Petroni et al. 2019)?"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from pib_bench._util.files import StrPath, user_path
from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench._util.keywords import takes_options
from pib_bench.config import ExplainOptions, Patterns
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.methods.cloze_prompts import GAP, Prompt, read_lama, task_prompts, with_rivals
from pib_bench.explain.methods.cloze_result import Cloze, ClozeScore, FilledPrompt
from pib_bench.explain.output import ExplanationOutput
from pib_bench.models.devices import choose_device
from pib_bench.models.gap_filling import Filled, GapFiller
from pib_bench.models.given import Model
from pib_bench.models.loading import model_spec
from pib_bench.stats.shares import difference_of_shares
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

_log = logging.getLogger(__name__)
TASK_PROMPTS = 100
_LENGTHS = ("answers it cannot write", "answers of one token", "answers of several tokens")


@takes_options(ExplainOptions)
def cloze(
    model: Model,
    tasks: Patterns = None,
    *,
    data: StrPath | None = None,
    template: str | None = None,
    candidates: int = 10,
    rows: int | None = None,
    **options: Unpack[ExplainOptions],
) -> Cloze:
    """Rank the fillers of a gap in each prompt, with a model's own language-model head.

    Args:
        model: A Hub id, a local folder, or a Transformers model in memory, which is left untouched.
        tasks: Names or globs, such as `sva-*`, whose rows give the prompts. By default, every grammar task.
        data: A file of prompts in LAMA's JSON Lines, in place of tasks.
        template: A wording for the file's rows, such as `[X] was born in [Y].`, where `[X]` is `sub_label`.
        candidates: How many fillers to rank in a file's prompt: its answer, and others of its relation.
        rows: How many prompts to score and draw candidates from. By default 100 a task, or all of a file.

    Returns:
        Each answer's rank, and how often it is first, by relation or task and by its number of tokens.

    Raises:
        PibBenchError: The model has no language-model head, or the tasks, file or an option are bad.
    """
    if data is not None and (tasks or options["task_dir"]):
        raise PibBenchError(f"Give either {option_name('data')} or {option_name('tasks')}, not both.")
    if data is None and template is not None:
        raise PibBenchError(
            f"{option_name('template')} words the rows of a file. Give one with {option_name('data')}."
        )
    if candidates < 2:
        raise PibBenchError(f"Ranking takes 2 or more candidates, not {candidates}.")
    destination = ExplanationOutput(
        model, rows, options, tasks=tasks, data=data, template=template, candidates=candidates
    )
    if data is None:
        chosen = [
            task for task in list_tasks(tasks, task_dir=options["task_dir"]) if tasks or not task.synthetic
        ]
        if synthetic := [task.name for task in chosen if task.synthetic]:
            raise PibBenchError(f"Cloze does not apply: the rows of {synthetic[0]} are not sentences.")
    else:
        prompts, notes = with_rivals(read_lama(user_path(data), template, rows), candidates), list[str]()
    filler = GapFiller(replace(model_spec(model, options), frozen=True), choose_device(options["device"]))
    if data is None:
        prompts, notes = grammar_prompts(load_rows(chosen), rows or TASK_PROMPTS)
    groups = list(dict.fromkeys(prompt.group for prompt in prompts))
    named = groups[0] if len(groups) == 1 else f"{len(groups)} tasks"
    source = named if data is None else Path(data).stem
    fields = {"source": source, "notes": notes, "of_tasks": data is None}
    return destination.deliver(measure_cloze(filler, prompts, fields))


def grammar_prompts(tasks: Sequence[TaskRows], most: int) -> tuple[list[Prompt], list[str]]:
    """Return some tasks' prompts, and a note on the tasks that have none."""
    found = {rows.task.name: task_prompts(rows, most) for rows in tasks}
    empty = ", ".join(name for name, prompts in found.items() if not prompts)
    lack = f"No row of {empty} is one sentence that a few words in one place make acceptable or not"
    if not any(found.values()):
        raise PibBenchError(f"{lack}, so there is no gap to fill.")
    return [one for prompts in found.values() for one in prompts], [f"{lack}: left out."] * bool(empty)


def measure_cloze(filler: GapFiller, prompts: Sequence[Prompt], fields: dict[str, Any]) -> Cloze:
    """Score some prompts. `fields` are the result's `source`, `notes` and `of_tasks`."""
    # A prompt that is too long is refused before any is scored.
    for prompt in prompts:
        filler.encode(prompt.before + prompt.answer + prompt.after)
    _log.info("Scoring %s...", pluralize(len(prompts), "prompt"))
    filled = [_filled(filler, *both) for both in zip(prompts, _strangers(prompts), strict=True)]
    paired = [(one.rank == 1, one.control_rank == 1) for one in filled if one.rank and one.control_rank]
    result = Cloze(
        **filler.named_fields() | fields,
        scoring=filler.gap_scoring,
        overall=ClozeScore.of("all", filled),
        groups=_split(filled, lambda one: one.group),
        lengths=_split(filled, lambda one: _LENGTHS[min(one.tokens, 2)]),
        over_control=difference_of_shares(*zip(*paired, strict=True)) if len(paired) > 1 else None,
        prompts=filled,
    )
    if unknown := sum(not one.tokens for one in filled):
        result.notes.append(f"The model has no tokens for {pluralize(unknown, 'answer')}, counted as wrong.")
    if alone := sum(one.rank is None for one in filled):
        result.notes.append(
            f"For {pluralize(alone, 'prompt')} there is no other filler to rank: see unaided."
        )
    return result


def _strangers(prompts: Sequence[Prompt]) -> list[Prompt | None]:
    """Give each prompt another of its group, as its control: the next one in a shuffled ring."""
    groups: dict[str, dict[tuple[str, str], Prompt]] = defaultdict(dict)
    for prompt in prompts:
        groups[prompt.group][prompt.before, prompt.after] = prompt
    following: dict[tuple[str, str, str], Prompt] = {}
    for name, group in groups.items():
        if len(ring := shuffled(group, seeded_random("control", name))) > 1:
            following |= {(name, *text): group[ring[place - 1]] for place, text in enumerate(ring)}
    return [following.get((prompt.group, prompt.before, prompt.after)) for prompt in prompts]


def _filled(filler: GapFiller, prompt: Prompt, stranger: Prompt | None) -> FilledPrompt:
    words = [prompt.answer, *prompt.rivals]
    scores = dict(zip(words, filler.fill(prompt.before, prompt.after, words), strict=True))
    answer, writable = scores[prompt.answer], filler.can_write(scores[prompt.answer])
    # An uncased model reads "Rome" and "rome" as one, and any unknown word as any other.
    spelled = {tuple(scores[w].tokens): w for w in reversed(prompt.rivals) if filler.can_write(scores[w])}
    rivals = [word for tokens, word in reversed(spelled.items()) if tokens != tuple(answer.tokens)]

    def rank(own: Filled, *others: Filled) -> int:
        return 1 + sum(not writable or other.logprob >= own.logprob for other in others)

    control = None
    if rivals and stranger:
        control = rank(*filler.fill(stranger.before, stranger.after, [prompt.answer, *rivals]))
    ranked = sorted([*rivals, *[prompt.answer] * writable], key=lambda word: -scores[word].logprob)
    return FilledPrompt(
        group=prompt.group,
        prompt=prompt.before + GAP + prompt.after,
        answer=prompt.answer,
        tokens=len(answer.tokens) * writable,
        candidates=1 + len(rivals),
        logprobs={word: scores[word].logprob for word in ranked},
        rank=rank(answer, *(scores[word] for word in rivals)) if rivals else None,
        control_rank=control,
        unaided=writable and max(answer.ranks) == 1,
        vocabulary_rank=answer.ranks[0] if writable and len(answer.tokens) == 1 else None,
        first_choice=answer.first_choice,
    )


def _split(filled: Sequence[FilledPrompt], name_of: Callable[[FilledPrompt], str]) -> list[ClozeScore]:
    parts = defaultdict(list)
    for one in filled:
        parts[name_of(one)].append(one)
    return [ClozeScore.of(name, parts[name]) for name in sorted(parts)]
