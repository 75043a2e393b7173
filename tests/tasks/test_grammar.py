"""The grammar engine: reading feature grammars, and sampling sentences from them."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk import Tree
from nltk.grammar import FeatureGrammar
from nltk.parse import FeatureChartParser

from pib_bench.tasks.grammar import GrammarError, Sampler, read_grammar

AGREEMENT = """
S[NUM=?n] -> NP[NUM=?n] V[NUM=?n]
NP[NUM=?n] -> N[NUM=?n] | N[NUM=?n] 'near' NP
N[NUM=sg] -> 'dog' | 'cat'
N[NUM=pl] -> 'dogs' | 'cats'
V[NUM=sg] -> 'runs'
V[NUM=pl] -> 'run'
"""


@pytest.fixture
def grammar(tmp_path):
    """Call it with the text of a grammar file, to read that grammar."""

    def read(text):
        (tmp_path / "g.fcfg").write_text(text, encoding="utf-8", newline="")
        return read_grammar(tmp_path / "g.fcfg")

    return read


def draw_texts(sampler, count, goal=None, seed=0):
    rng = Random(seed)
    return [sampler.sample(rng, goal or sampler.goal()).text for _ in range(count)]


def test_every_sentence_parses_under_nltk_and_matches_its_tree(grammar):
    sampler = Sampler(grammar(AGREEMENT), max_depth=6)
    parser = FeatureChartParser(FeatureGrammar.fromstring(AGREEMENT))

    @given(st.integers())
    def check(seed):
        sentence = sampler.sample(Random(seed), sampler.goal())
        tree = Tree.fromstring(sentence.brackets)
        assert tree.leaves() == sentence.text.split()
        assert tree.height() - 1 <= 6
        assert list(parser.parse(sentence.text.split()))

    check()


def test_a_depth_bound_gives_exactly_the_shallow_sentences(grammar):
    sampler = Sampler(grammar(AGREEMENT), max_depth=3)
    assert set(draw_texts(sampler, 200)) == {"dog runs", "cat runs", "dogs run", "cats run"}


def test_a_goal_constrains_the_start_symbol(grammar):
    sampler = Sampler(grammar(AGREEMENT))
    assert {text.split()[-1] for text in draw_texts(sampler, 100, sampler.goal({"NUM": "pl"}))} == {"run"}


def test_a_slash_category_passes_a_gap_down_the_tree(grammar):
    """`C/NP` is a clause that lacks a noun phrase. That missing phrase is the gap."""
    rules = "S -> 'who' C/NP\nC/?x -> 'we' VP/?x\nVP -> 'saw' NP\nVP/?x -> 'saw' NP/?x\nNP -> 'him'\nNP/NP ->"
    assert set(draw_texts(Sampler(grammar(rules)), 30)) == {"who we saw"}


def test_weights_set_the_probabilities(grammar):
    counts = Counter(
        draw_texts(Sampler(grammar("S[W=3] -> A\nS -> B\nA -> 'a'\nB[W=4] -> 'b'\nB -> 'c'")), 8000)
    )
    assert [counts[word] / 8000 for word in "abc"] == pytest.approx([0.75, 0.2, 0.05], abs=0.015)


def test_the_seed_alone_decides_the_sentences(grammar):
    first, second, other = (draw_texts(Sampler(grammar(AGREEMENT)), 30, seed=seed) for seed in (1, 1, 2))
    assert first == second
    assert first != other


def test_distinct_words_do_not_repeat(grammar):
    sampler = Sampler(grammar("S -> N N\nN -> 'a' | 'b'"), distinct=["N"])
    assert set(draw_texts(sampler, 50)) == {"a b", "b a"}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("S -> S 'a'", "no sentence"),
        ("S -> A[X=1]\nA[X=2] -> 'a'", "no sentence"),
        ("S -> N N N\nN -> 'a' | 'b'", "too few words"),
    ],
)
def test_a_grammar_that_cannot_generate_a_sentence_raises_an_error(grammar, rules, message):
    with pytest.raises(GrammarError, match=message):
        draw_texts(Sampler(grammar(rules), distinct=["N"]), 1)


@pytest.mark.parametrize(
    "broken", ["A - 'a'", "A[X= -> 'a'", "A -> 'a", "A -> Missing", "A[W=0] -> 'a'", "% begin S", "-> 'a'"]
)
def test_a_broken_rule_names_its_line(grammar, broken):
    with pytest.raises(GrammarError, match=r"g\.fcfg, line 5: "):
        grammar(f"# comment\nS -> \\\n  A\nA -> 'b'\n{broken}\n")


def test_a_misspelt_feature_is_refused_rather_than_ignored(grammar):
    with pytest.raises(GrammarError, match="Did you mean 'NUM'"):
        Sampler(grammar(AGREEMENT)).goal({"NUMB": "pl"})


def test_a_file_from_windows_gives_the_same_sentences(grammar):
    saved = "\ufeff" + AGREEMENT.replace("\n", "  \r\n")
    assert draw_texts(Sampler(grammar(saved)), 30) == draw_texts(Sampler(grammar(AGREEMENT)), 30)


def test_a_copied_phrase_repeats_the_first_with_its_own_inflection(grammar):
    words = "".join(
        f"N[NUM=sg, LEMMA={n}] -> '{n}'\nN[NUM=pl, LEMMA={n}] -> '{n}s'\n" for n in ("cat", "dog")
    )
    rules = "S -> A[NUM=sg] N[NUM=sg] A[NUM=pl]\nA[NUM=?n] -> N[NUM=?n]\n" + words
    sampler = Sampler(grammar(rules), distinct=["N"], copied=["A"])
    assert set(draw_texts(sampler, 30)) == {"cat dog cats", "dog cat dogs"}
    for second_phrase, message in {"'x' N": "differ in length", "'x'": "no form of it"}.items():
        faulty = grammar(f"S -> A[-X] A[+X]\nA[-X] -> N\nA[+X] -> {second_phrase}\n{words}")
        with pytest.raises(GrammarError, match=message):
            draw_texts(Sampler(faulty, copied=["A"]), 1)
