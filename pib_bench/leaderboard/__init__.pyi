# The public names, for editors and type checkers. Keep them the same as in `__init__.py`.
from pib_bench.api.leaderboard import build, show, submit, validate
from pib_bench.leaderboard.board import Board

__all__ = ["Board", "build", "show", "submit", "validate"]
