"""`explain cloze`: whether a language model ranks the right filler of a gap first (Petroni et al. 2019).

A prompt is a text with one gap. Its candidates are the right answer and some distractors, which are wrong
fillers. Prompts come from a file in LAMA's format, or from a task's minimal pairs. They are grouped by LAMA
relation or by task. As a control, the same candidates are ranked in another prompt of the same group, which
shows how much of the accuracy comes from a mere preference for certain words.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from pib_bench._util.files import StrPath, json_objects, opened_text, require_file_size, user_path
from pib_bench._util.formatting import pluralize
from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.config import ExplainOptions, Patterns
from pib_bench.data.limits import MAX_FILE_BYTES
from pib_bench.data.raw_table import find_column
from pib_bench.data.values import as_text
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.sentences import escape_unprintable
from pib_bench.models.backbone import common_prefix_length
from pib_bench.models.devices import choose_device
from pib_bench.models.language_model import FillerScore, GapFiller
from pib_bench.models.loading import resolve_model_spec
from pib_bench.results.partitions import PAIR_SEPARATOR
from pib_bench.stats.estimates import Estimate
from pib_bench.stats.proportions import estimate_proportion, paired_proportion_difference
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

_log = logging.getLogger(__name__)
_PROMPTS_PER_TASK = 100
_MAX_GAP_WORDS = 3
_GAP = "[MASK]"
_GAP_PATTERN = re.compile(r"\[MASK\]|<mask>", re.IGNORECASE)
# The placeholders in a LAMA template.
_SUBJECT = "[X]"
_OBJECT = "[Y]"
_RELATION_KEYS = ("predicate_id", "pred", "relation")
# The names of the groups of answers that have no token, one, and several.
_LENGTH_GROUPS = ("answers it cannot write", "answers of one token", "answers of several tokens")


class Prompt(NamedTuple):
    """A text with a gap, and the candidates to fill it.

    Attributes:
        group: Its LAMA relation, or its task.
        before: The text before the gap.
        after: The text after the gap.
        answer: The right filler.
        distractors: The wrong fillers among which the answer is ranked.
    """

    group: str
    before: str
    after: str
    answer: str
    distractors: tuple[str, ...] = ()


class FilledPrompt(BaseModel):
    """One prompt, with the rank of its answer among the candidates. A tie counts against the answer.

    Attributes:
        group: Its LAMA relation, or its task.
        prompt: Its text, with `[MASK]` in the gap.
        answer: The right filler.
        tokens: The answer's number of tokens. It is 0 if the vocabulary lacks them, which counts as wrong.
        candidates: The number of fillers that were ranked, including the answer.
        logprobs: Each candidate's score in nats, best first. An answer with 0 tokens is left out.
        rank: The answer's rank among the candidates, from 1. None if it is the only one.
        control_rank: Its rank among the same candidates in another prompt of the group, if there is one.
        unaided: Whether each of the answer's tokens is the model's first choice in the whole vocabulary,
            given the answer's earlier tokens.
        vocabulary_rank: The answer's rank in the whole vocabulary, if it is a single token.
        first_choice: The token with which the model would begin the gap.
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

    @property
    def is_wrong(self) -> bool:
        """Whether the answer is not first among the candidates or, if it is alone, in the vocabulary."""
        return self.rank > 1 if self.rank else not self.unaided


class ClozeScore(BaseModel):
    """The top-1 accuracy on a group of prompts, with its baselines.

    Attributes:
        name: The group's name.
        prompts: Its number of prompts.
        first: Of the prompts that have more than one candidate, the fraction in which the answer ranks
            first. None if there are no such prompts.
        control: The same fraction when the candidates are ranked in another prompt of the same relation or
            task. It leaves out the prompts that have no such other prompt.
        chance: The fraction that guessing would give.
        unaided: The fraction in which the answer ranks first in the whole vocabulary.
    """

    name: str
    prompts: int
    first: Estimate | None
    control: float | None
    chance: float | None
    unaided: Estimate


class Cloze(Explanation):
    """The result of `cloze`: how often a language model ranks the right filler of a gap first.

    Attributes:
        scoring: How fillers were scored, which depends on the kind of model.
        overall: The accuracy on all prompts.
        groups: The accuracy by LAMA relation, or by task.
        lengths: The accuracy by whether the answer has one token, several, or none in the vocabulary.
        over_control: The accuracy minus that of the control, which ranks the same candidates in another
            prompt. It covers the prompts that have both, and is None if fewer than two do.
        prompts: The result for each prompt.
        of_tasks: Whether the prompts come from benchmark tasks. Many words besides the answer fit their
            gaps, so `unaided` means little for them.
    """

    method: Literal["cloze"] = "cloze"
    scoring: str
    overall: ClozeScore
    groups: list[ClozeScore]
    lengths: list[ClozeScore]
    over_control: Estimate | None
    prompts: list[FilledPrompt]
    of_tasks: bool = False

    @property
    def beats_control(self) -> bool:
        """Whether the accuracy is higher than the control's, with 95% confidence."""
        return self.over_control is not None and self.over_control.low > 0


def cloze_on_tasks(
    model: object, task_patterns: Patterns, count: int | None, options: ExplainOptions
) -> Cloze:
    """Load a language model, and score up to `count` prompts of each selected grammar task."""
    tasks = list_tasks(task_patterns, task_dir=options["task_dir"])
    synthetic = [task.name for task in tasks if task.synthetic]
    if task_patterns and synthetic:
        raise PibBenchError(f"Cloze does not apply: the rows of {synthetic[0]} are not sentences.")
    filler = _load_gap_filler(model, options)
    prompts, notes = prompts_from_tasks(load_rows([task for task in tasks if not task.synthetic]), count)
    task_names = list(dict.fromkeys(prompt.group for prompt in prompts))
    source = task_names[0] if len(task_names) == 1 else f"{len(task_names)} tasks"
    return measure_cloze(filler, prompts, source, of_tasks=True, notes=notes)


def cloze_on_file(
    model: object,
    data: StrPath,
    template: str | None,
    candidates: int,
    count: int | None,
    options: ExplainOptions,
) -> Cloze:
    """Load a language model, and score the first `count` prompts of a LAMA file.

    Each answer is ranked among up to `candidates` fillers, including itself.
    """
    prompts = add_distractors(read_lama(user_path(data), template, count), candidates)
    return measure_cloze(_load_gap_filler(model, options), prompts, Path(data).stem, of_tasks=False)


def _load_gap_filler(model: object, options: ExplainOptions) -> GapFiller:
    return GapFiller(
        replace(resolve_model_spec(model, options), frozen=True), choose_device(options["device"])
    )


# Scoring


def measure_cloze(
    filler: GapFiller, prompts: Sequence[Prompt], source: str, of_tasks: bool, notes: Sequence[str] = ()
) -> Cloze:
    """Rank the candidates of each prompt. `source`, `of_tasks` and `notes` go into the result's fields."""
    # Encoding raises an error for a prompt that is too long, before any time is spent on scoring.
    for prompt in prompts:
        filler.encode(prompt.before + prompt.answer + prompt.after)
    _log.info("Scoring %s...", pluralize(len(prompts), "prompt"))
    scored = [
        _rank_candidates(filler, prompt, control)
        for prompt, control in zip(prompts, _control_prompts(prompts), strict=True)
    ]

    over_control = None
    with_control = [prompt for prompt in scored if prompt.rank and prompt.control_rank]
    if len(with_control) > 1:
        over_control = paired_proportion_difference(
            [prompt.rank == 1 for prompt in with_control],
            [prompt.control_rank == 1 for prompt in with_control],
        )

    notes = list(notes)
    unknown_answers = sum(not prompt.tokens for prompt in scored)
    if unknown_answers:
        notes.append(f"The model has no tokens for {pluralize(unknown_answers, 'answer')}, counted as wrong.")
    unranked = sum(prompt.rank is None for prompt in scored)
    if unranked:
        notes.append(f"For {pluralize(unranked, 'prompt')} there is no other filler to rank: see unaided.")
    return Cloze(
        **filler.named_fields(),
        source=source,
        notes=notes,
        of_tasks=of_tasks,
        scoring=filler.gap_scoring,
        overall=_score_group("all", scored),
        groups=_scores_by(scored, lambda prompt: prompt.group),
        lengths=_scores_by(scored, lambda prompt: _LENGTH_GROUPS[min(prompt.tokens, 2)]),
        over_control=over_control,
        prompts=scored,
    )


def _control_prompts(prompts: Sequence[Prompt]) -> list[Prompt | None]:
    """Give each prompt a control: its neighbour in a shuffled cycle of the distinct prompts of its group.

    The control is None if the group has only one distinct prompt.
    """
    groups: dict[str, dict[tuple[str, str], Prompt]] = defaultdict(dict)
    for prompt in prompts:
        groups[prompt.group][prompt.before, prompt.after] = prompt
    controls: dict[tuple[str, str, str], Prompt] = {}
    for name, prompts_by_text in groups.items():
        texts = shuffled(prompts_by_text, seeded_random("control", name))
        if len(texts) > 1:
            for index, (before, after) in enumerate(texts):
                controls[name, before, after] = prompts_by_text[texts[index - 1]]
    return [controls.get((prompt.group, prompt.before, prompt.after)) for prompt in prompts]


def _rank_candidates(filler: GapFiller, prompt: Prompt, control: Prompt | None) -> FilledPrompt:
    """Score a prompt's candidates in that prompt, and again in its control prompt."""
    candidates = [prompt.answer, *prompt.distractors]
    scores = dict(zip(candidates, filler.fill(prompt.before, prompt.after, candidates), strict=True))
    answer = scores[prompt.answer]
    in_vocabulary = filler.can_write(answer)
    distractors = _distinct_distractors(filler, prompt, scores)

    def rank_of(answer_score: FillerScore, *other_scores: FillerScore) -> int:
        if not in_vocabulary:
            return 1 + len(other_scores)
        return 1 + sum(other.logprob >= answer_score.logprob for other in other_scores)

    rank = None
    control_rank = None
    if distractors:
        rank = rank_of(answer, *(scores[word] for word in distractors))
        if control:
            control_rank = rank_of(*filler.fill(control.before, control.after, [prompt.answer, *distractors]))
    listed = [*distractors, prompt.answer] if in_vocabulary else distractors
    best_first = sorted(listed, key=lambda word: -scores[word].logprob)
    token_count = len(answer.tokens) if in_vocabulary else 0
    return FilledPrompt(
        group=prompt.group,
        prompt=prompt.before + _GAP + prompt.after,
        answer=prompt.answer,
        tokens=token_count,
        candidates=1 + len(distractors),
        logprobs={word: scores[word].logprob for word in best_first},
        rank=rank,
        control_rank=control_rank,
        unaided=in_vocabulary and max(answer.ranks) == 1,
        vocabulary_rank=answer.ranks[0] if token_count == 1 else None,
        first_choice=answer.first_choice,
    )


def _distinct_distractors(filler: GapFiller, prompt: Prompt, scores: Mapping[str, FillerScore]) -> list[str]:
    """Keep the distractors that are in the vocabulary, and whose tokens differ from the answer's.

    Of several with the same tokens, only the first is kept. An uncased model reads "Rome" and "rome" alike.
    """
    word_by_tokens = {}
    # In reverse, so that the first of several spellings is the one that is kept.
    for word in reversed(prompt.distractors):
        if filler.can_write(scores[word]):
            word_by_tokens[tuple(scores[word].tokens)] = word
    word_by_tokens.pop(tuple(scores[prompt.answer].tokens), None)
    return list(reversed(word_by_tokens.values()))


def _score_group(name: str, prompts: Sequence[FilledPrompt]) -> ClozeScore:
    ranked = [prompt for prompt in prompts if prompt.rank]
    control_hits = [prompt.control_rank == 1 for prompt in prompts if prompt.control_rank]
    return ClozeScore(
        name=name,
        prompts=len(prompts),
        first=estimate_proportion([prompt.rank == 1 for prompt in ranked]) if ranked else None,
        control=fmean(control_hits) if control_hits else None,
        chance=fmean(1 / prompt.candidates for prompt in ranked) if ranked else None,
        unaided=estimate_proportion([prompt.unaided for prompt in prompts]),
    )


def _scores_by(prompts: Sequence[FilledPrompt], group_of: Callable[[FilledPrompt], str]) -> list[ClozeScore]:
    groups = defaultdict(list)
    for prompt in prompts:
        groups[group_of(prompt)].append(prompt)
    return [_score_group(name, groups[name]) for name in sorted(groups)]


# Prompts from a task


def prompts_from_tasks(tasks: Sequence[TaskRows], count: int | None) -> tuple[list[Prompt], list[str]]:
    """Return up to `count` prompts of each task, by default 100, and a note on any tasks that have none."""
    prompts = []
    tasks_without_prompts = []
    for task_rows in tasks:
        task_prompts = list(islice(_prompts_from_minimal_pairs(task_rows), count or _PROMPTS_PER_TASK))
        prompts += task_prompts
        if not task_prompts:
            tasks_without_prompts.append(task_rows.task.name)
    names = ", ".join(tasks_without_prompts)
    problem = f"No row of {names} is one sentence that a few words in one place make acceptable or not"
    if not prompts:
        raise PibBenchError(f"{problem}, so there is no gap to fill.")
    notes = [f"{problem}: left out."] if tasks_without_prompts else []
    return prompts, notes


def _prompts_from_minimal_pairs(task_rows: TaskRows) -> Iterator[Prompt]:
    """Put a gap where the two sentences of a minimal pair differ, if that is a single span of a few words."""
    punctuation = task_rows.task.punctuation
    seen = set()
    for row in task_rows.select("test").to_pylist():
        texts = (row["text"], row["twin"]) if row["label"] else (row["twin"], row["text"])
        # If a row has two texts, its label is about how they relate and not about acceptability.
        if PAIR_SEPARATOR in row["text"] or texts in seen:
            continue
        seen.add(texts)
        good, bad = (text.removesuffix(punctuation).split() for text in texts)
        prefix_length = common_prefix_length(good, bad)
        suffix_length = common_prefix_length(good[prefix_length:][::-1], bad[prefix_length:][::-1])
        answer = good[prefix_length : len(good) - suffix_length]
        distractor = bad[prefix_length : len(bad) - suffix_length]
        if 0 < len(answer) <= _MAX_GAP_WORDS and 0 < len(distractor) <= _MAX_GAP_WORDS:
            before = "".join(f"{word} " for word in good[:prefix_length])
            after = "".join(f" {word}" for word in good[prefix_length + len(answer) :]) + punctuation
            yield Prompt(task_rows.task.name, before, after, " ".join(answer), (" ".join(distractor),))


# Prompts from a LAMA file


def read_lama(path: Path, template: str | None = None, count: int | None = None) -> list[Prompt]:
    """Read the first `count` prompts, or all, from a JSON Lines file in LAMA's format.

    A row's text is made from `template` if that is given, or else from the row's own template and subject,
    or else from its masked sentence.
    """
    if template is not None:
        _split_template(template, option_name("template"))
    require_file_size(path, MAX_FILE_BYTES, "Take a sample.")
    prompts = []
    with opened_text(path) as file:
        for line_number, row in islice(json_objects(file, str(path)), count):
            prompts.append(_lama_prompt(_LamaRow(row, f"{path}, line {line_number}"), template, path.stem))
    if not prompts:
        raise PibBenchError(f"{path} holds no prompts.")
    return prompts


def add_distractors(prompts: Sequence[Prompt], candidates: int) -> list[Prompt]:
    """Sample up to `candidates - 1` distractors for each prompt from the other answers of its relation.

    If the same text appears with several answers, none of those is a distractor for it.
    """
    answers_by_group: dict[str, set[str]] = defaultdict(set)
    answers_by_text: dict[tuple[str, str], set[str]] = defaultdict(set)
    for prompt in prompts:
        answers_by_group[prompt.group].add(prompt.answer)
        answers_by_text[prompt.before, prompt.after].add(prompt.answer.casefold())
    completed = []
    for prompt in prompts:
        right = answers_by_text[prompt.before, prompt.after]
        wrong = sorted(answer for answer in answers_by_group[prompt.group] if answer.casefold() not in right)
        distractors = shuffled(wrong, seeded_random("rivals", prompt.before, prompt.after))[: candidates - 1]
        completed.append(prompt._replace(distractors=tuple(distractors)))
    return completed


class _LamaRow(NamedTuple):
    """One JSON object of a LAMA file, and its location for error messages."""

    fields: Mapping[str, Any]
    location: str

    def value(self, key: str) -> Any:
        """Return a field, whose name may be spelled loosely, or None if it is missing."""
        column = find_column(key, list(self.fields), self.location)
        return None if column is None else list(self.fields.values())[column]

    def text(self, key: str) -> str:
        """Return a field exactly as it is written, or an empty text if it is missing or blank."""
        text = as_text(self.value(key), f"{self.location}, {key}")
        return text if text.strip() else ""


def _lama_prompt(row: _LamaRow, user_template: str | None, default_group: str) -> Prompt:
    """Make a prompt, without distractors, from one row of a LAMA file."""
    answer = row.text("obj_label")
    if not answer:
        raise PibBenchError(f"{row.location}: obj_label must hold the right filler.")
    subject = row.text("sub_label")
    row_template = row.text("template")
    if user_template and _SUBJECT not in user_template:
        raise PibBenchError(f"{option_name('template')} needs {_SUBJECT}, or every row gets the same prompt.")
    template = user_template or row_template
    prefers_template = user_template or (row_template and subject)
    sentences = [] if prefers_template else _masked_sentences(row)

    if sentences:
        before, after = _split_masked_sentence(sentences, row.location)
    elif template:
        before, after = _fill_template(template, subject, row.location)
        default_group = row_template or default_group
    else:
        raise PibBenchError(
            f"{row.location}: a prompt needs masked_sentences or masked_sentence, or else sub_label "
            f"with a template, such as {option_name('template', '[X] was born in [Y].')}."
        )
    relations = (row.text(key).strip() for key in _RELATION_KEYS)
    group = next(filter(None, relations), default_group)
    return Prompt(escape_unprintable(group), before, after, answer)


def _masked_sentences(row: _LamaRow) -> list[str]:
    """List the texts that could serve as a row's prompt. Only T-REx rows have several, in `evidences`."""
    for key in ("masked_sentences", "masked_sentence"):
        value = row.value(key)
        # A list holds the sentences of a single text, one of which has the gap.
        parts = value if isinstance(value, list) else [value]
        text = " ".join(as_text(part, f"{row.location}, {key}") for part in parts)
        if text.strip():
            return [text]
    evidences = row.value("evidences")
    if not isinstance(evidences, list):
        return []
    texts = [
        _LamaRow(item, row.location).text("masked_sentence") for item in evidences if isinstance(item, dict)
    ]
    return [text for text in texts if text]


def _split_masked_sentence(sentences: Sequence[str], location: str) -> list[str]:
    """Return the texts before and after the gap, in the first sentence that has exactly one."""
    for sentence in sentences:
        sides = _GAP_PATTERN.split(sentence)
        if len(sides) == 2:
            return sides
    gap_count = len(_GAP_PATTERN.findall(sentences[0]))
    raise PibBenchError(f"{location}: a prompt has one {_GAP}, not {gap_count}.")


def _fill_template(template: str, subject: str, location: str) -> list[str]:
    """Return the texts before and after a template's gap, with the subject filled in."""
    if _SUBJECT in template and not subject:
        raise PibBenchError(f"{location}: sub_label must hold what goes in place of {_SUBJECT}.")
    # Split first, so that a subject that happens to contain `[MASK]` is not taken for a gap.
    return [side.replace(_SUBJECT, subject) for side in _split_template(template, location)]


def _split_template(template: str, location: str) -> list[str]:
    """Return the texts before and after a template's gap, of which it must have exactly one."""
    sides = _GAP_PATTERN.split(as_text(template, location).replace(_OBJECT, _GAP))
    if len(sides) != 2:
        raise PibBenchError(
            f"{location}: a template has one {_OBJECT}, for the filler, not {len(sides) - 1}."
        )
    return sides
