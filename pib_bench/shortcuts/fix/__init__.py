"""The computation behind `fix`: fine-tune a classifier so that it relies less on shortcuts, and save it.

`fix` is the entry point. `table` and `model` load the data and the model, and `plan` chooses the methods.
`methods` trains each of them, `selection` judges them on the validation split, `summary` computes the
reported metrics, and `folder` saves the model. `verdicts` interprets the result.

In this package's names, a pass is an epoch, and a fold is a train, validation or test split.
"""
