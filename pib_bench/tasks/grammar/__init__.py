"""Generate sentences from feature grammars in NLTK's notation. This package knows nothing about tasks.

A feature grammar is a context-free grammar whose categories carry features, as in
`S -> NP[NUM=?n] V[NUM=?n]`. A rule applies only where the features unify, which means that each variable,
such as `?n`, can take one consistent value. Here, that makes the verb agree in number with its subject.

The modules, in the order in which they are used:

- `rules` reads the grammar files.
- `forest` works out, once, every derivation whose features unify, up to a maximum depth.
- `shapes` draws a syntax tree from those derivations, without choosing its words.
- `minimal_pairs` finds the most similar tree that has other features.
- `sampler` fills a tree with words. It is the entry point.
"""

from pib_bench.tasks.grammar.rules import Grammar, GrammarError, read_category, read_grammar
from pib_bench.tasks.grammar.sampler import Sampler, Sentence

__all__ = ["Grammar", "GrammarError", "Sampler", "Sentence", "read_category", "read_grammar"]
