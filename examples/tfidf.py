"""A bag-of-words baseline: TF-IDF with logistic regression.

pib-bench evaluate --estimator examples.tfidf:estimator
"""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

# The default pattern would drop one-letter words such as "a".
estimator = make_pipeline(TfidfVectorizer(token_pattern=r"\w+"), LogisticRegression())
