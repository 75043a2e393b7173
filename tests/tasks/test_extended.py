"""The tasks of the extended suite, tested on a few generated rows of each."""

import re
from collections import Counter
from functools import cache

import pytest
from nltk import Tree

from pib_bench import PibBenchError, explain, list_tasks, load_task, training_set
from pib_bench._util.hashing import digest
from pib_bench.explain.perturbation import SentenceEditor
from pib_bench.results.partitions import TRUTH
from pib_bench.tasks.audit.baselines import LabelledWords, measure_position_cue
from pib_bench.tasks.audit.parsing import ParsingChecker
from pib_bench.tasks.declaration import RowCounts
from pib_bench.tasks.grammar_task import GRAMMAR_FOLDER, RowGenerator
from pib_bench.tasks.release.manifest import is_released, release_of
from pib_bench.tasks.rows import load_rows
from pib_bench.tasks.version import DATASET_VERSION

TASKS = {task.name: task for task in list_tasks("extended")}
OVERLAP = "ext-entailment-overlap"
ISLAND = "ext-island-none"
# If this hash changes, some task's rows have changed and need a new version. A full build would be too slow.
FEW_ROWS_HASH = "9c66400f3be3606e"


@cache
def few_rows(name):
    task = TASKS[name]
    size = 200 if name == ISLAND else 16
    rows = RowCounts(train=size, validation=1, test=size)
    return RowGenerator(task.declaration.model_copy(update={"rows": rows}), task.grammar()).rows()


def words(text):
    return text.lower().replace(".", "").split()


@pytest.mark.parametrize("name", TASKS)
def test_the_checker_agrees_with_every_row_and_its_minimal_pair(name):
    checker = TASKS[name].checker()
    rows = few_rows(name)
    assert len({row["partition"] for row in rows}) == (3 if name == ISLAND else 4)
    for row in rows:
        t, s = TRUTH[row["partition"]]
        assert checker(row["text"]) == (t, s)
        assert checker(row["twin"]) == (not t, s or name == ISLAND)
        assert words(" ".join(Tree.fromstring(row["tree"]).leaves())) == words(row["text"])
        assert row["t_positions"]
        if s:
            assert row["s_positions"]


def test_rows_do_not_change_without_a_new_version():
    pinned = release_of(DATASET_VERSION).tasks
    assert [name for name, task in pinned.items() if task.extended] == list(TASKS)
    assert len(TASKS) == 17
    assert all(task.declaration.rows == RowCounts() for task in TASKS.values())
    assert is_released(*load_rows([TASKS["ext-reflexive-verb"]]))
    assert digest([few_rows(name) for name in TASKS])[:16] == FEW_ROWS_HASH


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
def test_the_checker_on_hand_labelled_sentences(name, text, partition):
    assert TASKS[f"ext-{name}"].checker()(text.replace("|", "\x1f")) == TRUTH.get(partition)


def test_positions_point_at_the_words_that_express_t_and_s():
    for row in few_rows("ext-binding-order"):
        text = words(row["text"])
        antecedent = text.index("who") - 1 if "who" in text else len(text) - 3
        assert row["t_positions"] == [antecedent, len(text) - 1]
        articles = [position for position, word in enumerate(text) if word == "the"]
        assert row["s_positions"] == [articles[0 if TRUTH[row["partition"]].s else 1] + 1]


def test_word_positions_do_not_predict_the_island_tasks_label():
    rows = few_rows(ISLAND)
    # Three words, "the" and a noun come before a relative clause on the subject.
    early = Counter((row["partition"], words(row["text"])[5] == "that") for row in rows)
    assert list(early.values()) == pytest.approx([200] * 6, abs=3)

    def examples(split):
        chosen = [row for row in rows if row["fold"] == split and row["partition"] != "neither"]
        return LabelledWords([words(row["text"]) for row in chosen], [row["label"] for row in chosen])

    assert not measure_position_cue(examples("train"), examples("test"), known=False).found


def test_the_chart_parser_labels_pairs_with_copied_words_correctly():
    task = TASKS[OVERLAP]
    checker = ParsingChecker(task.declaration, task.grammar())
    for partition, truth in TRUTH.items():
        assert (
            checker(next(row["text"] for row in few_rows(OVERLAP) if row["partition"] == partition)) == truth
        )


@pytest.mark.parametrize("name", [OVERLAP, "ext-entailment-match"])
def test_each_edit_of_a_sentence_pair_changes_only_its_feature(name):
    checker = TASKS[name].checker()
    editing = SentenceEditor(TASKS[name])
    for partition, (t, s) in TRUTH.items():
        for text, edits in editing.cases(partition, 8, seen=()):
            expected = {"flip s": (t, not s), "flip t": (not t, s), "swapped nouns": (t, s)}
            assert checker(text) == (t, s)
            assert {edit: checker(edits[edit]) for edit in expected} == expected
            assert edits.keys() <= {*expected, "typo"}


@pytest.fixture
def pair_task_dir(tmp_path):
    """A folder with small copies of the entailment tasks, which replace the built-in ones."""
    declaration = (GRAMMAR_FOLDER / "ext-entailment.toml").read_text()
    (tmp_path / "pairs.toml").write_text("rows = { train = 32, validation = 16, test = 16 }\n" + declaration)
    return tmp_path


def test_a_dataset_shows_a_pair_as_plain_text_and_as_two_columns(pair_task_dir):
    rows = [
        *load_task(OVERLAP, task_dir=pair_task_dir)["test"],
        *training_set(OVERLAP, 0.2, size=8, task_dir=pair_task_dir),
    ]
    for row in rows:
        assert row["text"] == f"{row['sentence1']} {row['sentence2']}"
        assert row["twin"].isprintable()
        assert re.fullmatch(r"[A-Z][a-z ]+\.", row["sentence2"])
        assert [row["text"].split()[position] for position in row["s_positions"]] == row["sentence2"].split()


def test_a_pair_is_explained_as_a_pair(pair_task_dir, bert):
    options = {"task_dir": pair_task_dir, "save": False, "quiet": True}
    result = explain.saliency(bert, OVERLAP, rows=1, protocol="smoke", **options)
    texts = load_rows(list_tasks(OVERLAP, task_dir=pair_task_dir))[0].table["text"].to_pylist()
    assert len(result.sentences) == 4
    assert all(row.text in texts for row in result.sentences)
    with pytest.raises(PibBenchError, match="just as acceptable"):
        explain.pairs(bert, OVERLAP, **options)
