"""Sampling from NLTK feature grammars. Nothing here knows about tasks."""

from pib_bench.tasks.grammar.rules import Grammar, GrammarError, read_category, read_grammar
from pib_bench.tasks.grammar.sampler import Sampler, Sentence

__all__ = ["Grammar", "GrammarError", "Sampler", "Sentence", "read_category", "read_grammar"]
