"""The leaderboard: check an entry, file it, and build the board from those filed."""

from pib_bench.leaderboard.board import Board
from pib_bench.leaderboard.folder import build, show, submit
from pib_bench.leaderboard.validate import validate

__all__ = ["Board", "build", "show", "submit", "validate"]
