"""A TF-IDF baseline that trains in seconds, to show what fine-tuning has to beat."""

import warnings
from collections.abc import Sequence

from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from pib_bench._util.chunks import chunk_slices
from pib_bench.data.tokens import Tokens
from pib_bench.data.words import TOKEN
from pib_bench.shortcuts.word_edits import Texts

_MOST_FEATURES = 100_000
# Character n-grams are skipped for more text than this, since counting them would take minutes.
_MOST_CHARACTERS = 20_000_000


def tfidf_answers(train: Sequence[Texts], outputs: Sequence[int], asked: Sequence[Texts]) -> list[int]:
    """Fit a linear SVM on the TF-IDF of word and character n-grams, and return its predictions.

    Character n-grams are left out if the training texts have over 20 million characters.

    Args:
        train: The training rows, each a tuple of one or two texts.
        outputs: The class index of each training row.
        asked: The rows to classify.
    """
    texts, questions = ([" ".join(row) for row in rows] for rows in (train, asked))
    if len(set(outputs)) < 2:
        return [outputs[0]] * len(asked)
    words = TfidfVectorizer(
        tokenizer=TOKEN.findall,
        token_pattern=None,
        ngram_range=(1, 2),
        vocabulary=_word_vocabulary(texts),
        sublinear_tf=True,
    )
    features = [words]
    if sum(map(len, texts)) <= _MOST_CHARACTERS:
        features.append(
            TfidfVectorizer(
                analyzer="char_wb", ngram_range=(2, 5), max_features=_MOST_FEATURES, sublinear_tf=True
            )
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = make_pipeline(make_union(*features), LinearSVC(random_state=0)).fit(texts, outputs)
    answers: list[int] = []
    for chunk in chunk_slices([len(question) for question in questions]):
        answers += fitted.predict(questions[chunk]).tolist()
    return answers


def _word_vocabulary(texts: Sequence[str]) -> list[str]:
    """List the commonest words and bigrams. The vectorizer itself would first hold all of them as strings."""
    tokens = Tokens(TOKEN.findall(text.lower()) for text in texts)
    return [tokens.spell(term) for term in tokens.commonest_terms(_MOST_FEATURES)]
