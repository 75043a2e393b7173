"""The conclusions, tables and plots of the `explain` methods, in modules named like those of `api.explain`.

This file imports nothing, so that the command line can read `QUESTIONS` without loading any method.
"""

# The question that each method answers, for `--help` and for the headings of the HTML page.
QUESTIONS = {
    "pairs": "Does the language model prefer the acceptable sentence of a minimal pair?",
    "layers": "How easily can s and t be read from each layer?",
    "saliency": "Which words does a prediction depend on?",
    "reduce": "Which few words are enough to keep a prediction?",
    "perturb": "Does a prediction change when it should?",
    "heads": "Which attention heads does the fine-tuned model need?",
    "prime": "Does making a feature easier to extract make the model use it?",
    "tree": "Does fine-tuning degrade the parse tree in each layer?",
    "neurons": "Which single units track s or t, and are they needed?",
    "context": "How far back does the fine-tuned model look?",
    "cloze": "Does the language model rank the right filler first?",
    "sublayers": "Which blocks does the fine-tuned model need, and in which order?",
}
