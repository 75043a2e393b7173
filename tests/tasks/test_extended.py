"""The extended suite's rows, drawn small."""

import re
from collections import Counter
from functools import cache

import pytest
from nltk import Tree

from pib_bench import PibBenchError, explain, list_tasks, load_task, training_set
from pib_bench._util.hashing import digest
from pib_bench.explain.methods.perturb_edits import Editing
from pib_bench.results.partitions import TRUTH
from pib_bench.tasks.audit.parsing import ParsingReader
from pib_bench.tasks.audit.positions import position_cue
from pib_bench.tasks.audit.shortcuts import Labelled
from pib_bench.tasks.declaration import RowCounts
from pib_bench.tasks.grammar_rows import RowGenerator
from pib_bench.tasks.grammar_task import GRAMMARS
from pib_bench.tasks.release.manifest import is_released, release_of
from pib_bench.tasks.rows import load_rows
from pib_bench.tasks.version import DATASET_VERSION

TASKS = {task.name: task for task in list_tasks("extended")}
OVERLAP, ISLAND = "ext-entailment-overlap", "ext-island-none"
# The only sign, short of a full build, that a change has altered some task's rows and needs a new version.
SMALL_ROWS = "9c66400f3be3606e"


@cache
def small(name):
    task, size = TASKS[name], 200 if name == ISLAND else 16
    rows = RowCounts(train=size, validation=1, test=size)
    return RowGenerator(task.declaration.model_copy(update={"rows": rows}), task.grammar()).rows()


def words(text):
    return text.lower().replace(".", "").split()


@pytest.mark.parametrize("name", TASKS)
def test_the_checker_agrees_with_every_row_and_twin(name):
    read, rows = TASKS[name].checker(), small(name)
    assert len({row["partition"] for row in rows}) == (3 if name == ISLAND else 4)
    for row in rows:
        t, s = TRUTH[row["partition"]]
        assert read(row["text"]) == (t, s)
        assert read(row["twin"]) == (not t, s or name == ISLAND)
        assert words(" ".join(Tree.fromstring(row["tree"]).leaves())) == words(row["text"])
        assert row["t_positions"] and (row["s_positions"] or not s)


def test_rows_do_not_change_without_a_new_version():
    pinned = release_of(DATASET_VERSION).tasks
    assert [name for name, task in pinned.items() if task.extended] == list(TASKS) and len(TASKS) == 17
    assert all(task.declaration.rows == RowCounts() for task in TASKS.values())
    assert is_released(*load_rows([TASKS["ext-reflexive-verb"]]))
    assert digest([small(name) for name in TASKS])[:16] == SMALL_ROWS


@pytest.mark.parametrize(
    ("name", "text", "partition"),
    [
        ("determiner-match", "The king praised these wise nun.", "s_only"),
        ("determiner-plural", "The women pinched that shy boss.", "both"),
        ("determiner-verb", "The king rescued those wise men.", "t_only"),
        ("reflexive-order", "The shy princess blamed herself often.", "t_only"),
        ("reflexive-adjunct", "The shy princes blamed himself in the park.", "s_only"),
        ("reflexive-lexical", "The shy king blamed herself.", None),
        ("binding-verb", "The kings said that the monk blamed themselves.", "s_only"),
        ("binding-verb", "The kings who praised the monk injured themselves.", "t_only"),
        ("binding-order", "The nun who praised the shy queens blamed themselves.", "neither"),
        ("entailment-overlap", "The nun was blamed by the kings.|The kings blamed the nun.", "both"),
        ("entailment-overlap", "The nun was blamed by the kings.|The nun blamed the kings.", "s_only"),
        ("entailment-overlap", "The shy nun blamed the king.|The nun blamed someone.", "t_only"),
        ("entailment-overlap", "The shy nun blamed the king.|The nun blamed the poet.", "neither"),
        ("entailment-match", "The nun were blamed by the king.|The king blamed the nun.", None),
        ("island-none", "I knew who the nun had blamed near the king that thanked the shy man.", "both"),
        ("island-none", "I knew who the nun that blamed near the king had thanked the shy man.", "s_only"),
        ("island-none", "I knew that the nun had blamed near the king that thanked the shy man.", "neither"),
    ],
)
def test_the_checker_on_sentences_judged_one_by_one(name, text, partition):
    assert TASKS[f"ext-{name}"].checker()(text.replace("|", "\x1f")) == TRUTH.get(partition)


def test_positions_point_at_the_words_that_carry_t_and_s():
    for row in small("ext-binding-order"):
        text = words(row["text"])
        link = text.index("who") if "who" in text else None
        assert row["t_positions"] == [link - 1 if link else len(text) - 3, len(text) - 1]
        articles = [place for place, word in enumerate(text) if word == "the"]
        assert row["s_positions"] == [articles[0 if TRUTH[row["partition"]].s else 1] + 1]


def test_no_place_gives_the_islands_away():
    rows = small(ISLAND)
    # Three words, "the" and a noun come before a relative clause on the subject.
    early = Counter((row["partition"], words(row["text"])[5] == "that") for row in rows)
    assert list(early.values()) == pytest.approx([200] * 6, abs=3)

    def fold(name):
        chosen = [row for row in rows if row["fold"] == name and row["partition"] != "neither"]
        return Labelled([words(row["text"]) for row in chosen], [row["label"] for row in chosen])

    assert not position_cue(fold("train"), fold("test"), known=False).found


def test_nltk_reads_copied_words_as_the_checker_does():
    task = TASKS[OVERLAP]
    read = ParsingReader(task.declaration, task.grammar())
    for partition, truth in TRUTH.items():
        assert read(next(row["text"] for row in small(OVERLAP) if row["partition"] == partition)) == truth


@pytest.mark.parametrize("name", [OVERLAP, "ext-entailment-match"])
def test_edits_of_a_pair_do_what_they_claim(name):
    read, editing = TASKS[name].checker(), Editing(TASKS[name])
    for partition, (t, s) in TRUTH.items():
        for text, edits in editing.cases(partition, 8, seen=()):
            wanted = {"flip s": (t, not s), "flip t": (not t, s), "swapped nouns": (t, s)}
            assert read(text) == (t, s) and {edit: read(edits[edit]) for edit in wanted} == wanted
            assert edits.keys() <= {*wanted, "typo"}


@pytest.fixture
def own_pairs(tmp_path):
    """The entailment tasks as a user's, with few rows, under names that hide the built-in ones."""
    declaration = (GRAMMARS / "ext-entailment.toml").read_text()
    (tmp_path / "pairs.toml").write_text("rows = { train = 32, validation = 16, test = 16 }\n" + declaration)
    return tmp_path


def test_a_dataset_shows_a_pair_as_plain_text_and_as_two_columns(own_pairs):
    rows = [
        *load_task(OVERLAP, task_dir=own_pairs)["test"],
        *training_set(OVERLAP, 0.2, size=8, task_dir=own_pairs),
    ]
    for row in rows:
        assert row["text"] == f"{row['sentence1']} {row['sentence2']}" and row["twin"].isprintable()
        assert re.fullmatch(r"[A-Z][a-z ]+\.", row["sentence2"])
        assert [row["text"].split()[place] for place in row["s_positions"]] == row["sentence2"].split()


def test_a_pair_is_explained_as_a_pair(own_pairs, bert):
    options = {"task_dir": own_pairs, "save": False, "quiet": True}
    found = explain.saliency(bert, OVERLAP, rows=1, protocol="smoke", **options)
    texts = load_rows(list_tasks(OVERLAP, task_dir=own_pairs))[0].table["text"].to_pylist()
    assert len(found.sentences) == 4 and all(row.text in texts for row in found.sentences)
    with pytest.raises(PibBenchError, match="just as acceptable"):
        explain.pairs(bert, OVERLAP, **options)
