"""Prompts with a gap: from a file in LAMA's JSON Lines, or from a task's minimal pairs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pib_bench._util.files import json_objects, opened_text, require_file_size
from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.data.columns import find_column
from pib_bench.data.limits import MAX_FILE_BYTES
from pib_bench.data.values import as_text
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.words import printable
from pib_bench.models.backbone import shared_start
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.rows import TaskRows

GAP = "[MASK]"
_MASK = re.compile(r"\[MASK\]|<mask>", re.IGNORECASE)
_SUBJECT, _OBJECT = "[X]", "[Y]"
_RELATION_KEYS = ("predicate_id", "pred", "relation")
_LONGEST_GAP = 3


class Prompt(NamedTuple):
    """The texts on either side of a gap, the right filler, and the wrong ones that it is ranked among."""

    group: str
    before: str
    after: str
    answer: str
    rivals: tuple[str, ...] = ()


def read_lama(path: Path, template: str | None = None, most: int | None = None) -> list[Prompt]:
    """Read a file's first prompts. A template, given or in the row, goes before the row's own sentence."""
    if template is not None:
        _split_template(template, option_name("template"))
    require_file_size(path, MAX_FILE_BYTES, "Take a sample.")
    with opened_text(path) as file:
        rows = islice(json_objects(file, str(path)), most)
        found = [_prompt(_Line(row, f"{path}, line {number}"), template, path.stem) for number, row in rows]
    if not found:
        raise PibBenchError(f"{path} holds no prompts.")
    return found


def with_rivals(prompts: Sequence[Prompt], candidates: int) -> list[Prompt]:
    """Draw each prompt's rivals from its relation's answers, less any that is right for the same prompt."""
    answers: dict[str, set[str]] = defaultdict(set)
    right: dict[tuple[str, str], set[str]] = defaultdict(set)
    for prompt in prompts:
        answers[prompt.group].add(prompt.answer)
        right[prompt.before, prompt.after].add(prompt.answer.casefold())
    found = []
    for prompt in prompts:
        taken = right[prompt.before, prompt.after]
        wrong = sorted(answer for answer in answers[prompt.group] if answer.casefold() not in taken)
        rivals = shuffled(wrong, seeded_random("rivals", prompt.before, prompt.after))[: candidates - 1]
        found.append(prompt._replace(rivals=tuple(rivals)))
    return found


def task_prompts(rows: TaskRows, most: int) -> list[Prompt]:
    """Put a gap where a test row and its twin differ, if that is one short run of words in both."""
    return list(islice(_gaps(rows), most))


def _gaps(rows: TaskRows) -> Iterator[Prompt]:
    ending, seen = rows.task.punctuation, set()
    for row in rows.select("test").to_pylist():
        texts = (row["text"], row["twin"]) if row["label"] else (row["twin"], row["text"])
        # A pair's label is not about what is acceptable.
        if PAIR_SEPARATOR in row["text"] or texts in seen:
            continue
        seen.add(texts)
        good, bad = (text.removesuffix(ending).split() for text in texts)
        start = shared_start(good, bad)
        shared_end = shared_start(good[start:][::-1], bad[start:][::-1])
        answer, rival = (words[start : len(words) - shared_end] for words in (good, bad))
        if all(0 < len(words) <= _LONGEST_GAP for words in (answer, rival)):
            before = "".join(f"{word} " for word in good[:start])
            after = "".join(f" {word}" for word in good[start + len(answer) :]) + ending
            yield Prompt(rows.task.name, before, after, " ".join(answer), (" ".join(rival),))


class _Line(NamedTuple):
    row: Mapping[str, Any]
    place: str

    def value(self, key: str) -> Any:
        column = find_column(key, list(self.row), self.place)
        return None if column is None else list(self.row.values())[column]

    def text(self, key: str) -> str:
        return as_text(self.value(key), f"{self.place}, {key}")


def _prompt(line: _Line, template: str | None, default_group: str) -> Prompt:
    if not (answer := line.text("obj_label")):
        raise PibBenchError(f"{line.place}: obj_label must hold the right filler.")
    subject, own_template = line.text("sub_label"), line.text("template")
    sentences = [] if template or (own_template and subject) else _sentences(line)
    if template and _SUBJECT not in template:
        raise PibBenchError(f"{option_name('template')} needs {_SUBJECT}, or every row gets the same prompt.")
    if template := template or ("" if sentences else own_template):
        if _SUBJECT in template and not subject:
            raise PibBenchError(f"{line.place}: sub_label must hold what goes in place of {_SUBJECT}.")
        # Split first, so that a subject that spells a gap stays text.
        sides = [side.replace(_SUBJECT, subject) for side in _split_template(template, line.place)]
    elif not sentences:
        raise PibBenchError(
            f"{line.place}: a prompt needs masked_sentences or masked_sentence, or else sub_label "
            f"with a template, such as {option_name('template', '[X] was born in [Y].')}."
        )
    else:
        sides = next((sides for sides in map(_MASK.split, sentences) if len(sides) == 2), [])
    if not sides:
        raise PibBenchError(f"{line.place}: a prompt has one {GAP}, not {len(_MASK.findall(sentences[0]))}.")
    relation = next(
        filter(None, map(line.text, _RELATION_KEYS)), (template and own_template) or default_group
    )
    return Prompt(printable(relation), sides[0], sides[1], answer)


def _sentences(line: _Line) -> list[str]:
    """List the texts that could serve as a row's prompt. Only T-REx has several, in `evidences`."""
    for key in ("masked_sentences", "masked_sentence"):
        # A list is one text, of which one sentence has the gap.
        parts = found if isinstance(found := line.value(key), list) else [found]
        if text := " ".join(as_text(part, f"{line.place}, {key}") for part in parts).strip():
            return [text]
    evidences = found if isinstance(found := line.value("evidences"), list) else []
    texts = (_Line(one, line.place).text("masked_sentence") for one in evidences if isinstance(one, dict))
    return list(filter(None, texts))


def _split_template(template: str, place: str) -> list[str]:
    sides = _MASK.split(as_text(template, place).replace(_OBJECT, GAP))
    if len(sides) != 2:
        raise PibBenchError(f"{place}: a template has one {_OBJECT}, for the filler, not {len(sides) - 1}.")
    return sides
