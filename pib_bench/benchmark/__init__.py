"""The job behind `evaluate`: from a model to a leaderboard entry.

1. `configuration` checks the options and resolves them into a frozen `EvaluationConfig`.
2. `planning` loads the model, and lists the runs that the protocol asks for.
3. `runner` resumes the finished runs, does the others, and writes the entry after each.
"""
