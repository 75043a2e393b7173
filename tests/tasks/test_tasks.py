"""Properties of the built-in tasks' rows that the audit does not check."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from nltk import Tree

from pib_bench import list_tasks
from pib_bench.tasks.grammar_task import GRAMMAR_FOLDER
from pib_bench.tasks.release import manifest
from pib_bench.tasks.version import DATASET_VERSION

GRAMMAR_TASKS = [task.name for task in list_tasks("sva-*,npi-*,gap-*")]


def held_out_rows(all_rows, task, partition=None):
    return all_rows[task].select("test", partition).to_pylist()


def words(row):
    return row["text"].removesuffix(".").lower().split()


def test_there_are_24_tasks_and_one_lacks_t_only(all_rows):
    assert Counter(name.split("-")[0] for name in all_rows) == {"sva": 7, "npi": 4, "gap": 9, "synthetic": 4}
    assert [name for name, rows in all_rows.items() if "t_only" not in rows.partitions] == ["gap-hard-none"]
    for rows in all_rows.values():
        sizes = [rows.select(split, "s_only").num_rows for split in ("train", "validation", "test")]
        assert sizes == [100_000 if rows.task.synthetic else 2000, 1000, 1000]


def test_rows_do_not_change_without_a_new_version(all_rows):
    pinned = manifest.release_of(DATASET_VERSION)
    assert {name for name, task in pinned.tasks.items() if not task.extended} == all_rows.keys()
    for name, rows in all_rows.items():
        task = rows.task
        has_t_only = "t_only" in rows.partitions
        assert pinned.tasks[name] == manifest.ReleasedTask(
            content_hash=rows.content_hash,
            family=task.family.name,
            synthetic=task.synthetic,
            has_t_only=has_t_only,
        )
        assert task.has_t_only == has_t_only
        if not task.synthetic:
            assert task.family in pinned.families.items()


def test_a_pinned_version_cannot_be_pinned_again(monkeypatch, tmp_path):
    copy = tmp_path / "manifest.json"
    copy.write_text(f'{{"{DATASET_VERSION}": {{}}}}')
    monkeypatch.setattr(manifest, "MANIFEST", copy)
    with pytest.raises(SystemExit, match="pinned already"):
        manifest.main()


def test_rows_do_not_depend_on_the_hash_seed(all_rows):
    script = (
        "from pib_bench.tasks import catalogue, rows\n"
        "print(rows.digest(catalogue.find_task('gap-hard-none').generate()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "4321"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == all_rows["gap-hard-none"].content_hash


def test_the_lexicon_is_large_enough():
    lexicon = (GRAMMAR_FOLDER / "lexicon.fcfg").read_text()
    for category, minimum in {"N": 150, "Vt": 80, "Vi": 25}.items():
        assert len(set(re.findall(rf"^{category}\[.*LEMMA=(\w+)", lexicon, re.MULTILINE))) >= minimum


@pytest.mark.parametrize("task", GRAMMAR_TASKS)
def test_the_tree_spells_the_text_and_no_noun_repeats(all_rows, task):
    for row in held_out_rows(all_rows, task)[:200]:
        tree = Tree.fromstring(row["tree"])
        assert [leaf.lower() for leaf in tree.leaves()] == words(row)
        nouns = [re.sub("s$", "", word) for word, tag in tree.pos() if tag == "N"]
        assert nouns
        assert len(set(nouns)) == len(nouns)


@pytest.mark.parametrize("task", [task for task in GRAMMAR_TASKS if task.endswith("length")])
def test_long_and_short_rows_do_not_overlap(all_rows, task):
    rows = all_rows[task].table.select(["text", "partition"]).to_pylist()
    long = [len(words(row)) for row in rows if row["partition"] in ("both", "s_only")]
    short = [len(words(row)) for row in rows if row["partition"] in ("neither", "t_only")]
    assert max(short) < min(long)


@pytest.mark.parametrize("task", [task for task in GRAMMAR_TASKS if task.startswith("sva")])
def test_agreement_rows_mark_their_words_and_balance_number(all_rows, task):
    singular_verbs = Counter()
    for row in held_out_rows(all_rows, task):
        text = words(row)
        minimal_pair = words({"text": row["twin"]})
        assert row["t_positions"] == [text.index("the") + 1, len(text) - 3]
        assert row["depth"] == text.count("of")
        assert len(minimal_pair) == len(text)
        assert sum(left != right for left, right in zip(text, minimal_pair, strict=True)) == 1
        singular_verbs[row["partition"]] += bool(re.search("[^s]s$", text[-3]))
    assert list(singular_verbs.values()) == pytest.approx([500] * 4, abs=4)


def test_positions_point_at_the_words_that_express_s(all_rows):
    shortcut_words = {
        "sva-hard-lexical": {"often", "sometimes", "usually", "occasionally"},
        "npi-lexical": {"no", "not"},
        "gap-hard-lexical": {"i"},
    }
    for task, expected in shortcut_words.items():
        marked_words = set()
        for row in held_out_rows(all_rows, task, "both"):
            marked_words.update(words(row)[position] for position in row["s_positions"])
        assert marked_words == expected


def test_a_third_of_hard_s_only_rows_are_islands(all_rows):
    def count_islands(task):
        """Count the rows whose gap (missing object) is inside a relative clause."""
        return sum(
            bool(re.search(r"\(RC that \(Site \(Vt \w+\) \(Gap", row["tree"]))
            for row in held_out_rows(all_rows, task, "s_only")
        )

    assert count_islands("gap-hard-tense") == pytest.approx(333, abs=2)
    assert count_islands("gap-hard-none") == 1000


def test_synthetic_symbols_span_their_range(all_rows):
    texts = all_rows["synthetic-first-last"].select("train", "both")["text"].to_pylist()
    assert {int(symbol) for text in texts for symbol in text.split()} == set(range(50_000))
