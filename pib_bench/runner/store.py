"""Finished runs, one file each, named by the hash of all that decides them."""

from pydantic import ValidationError

from pib_bench.files import cache_dir, require_writable_folder, write_text
from pib_bench.results.entry import RunRecord


class RunStore:
    """Needs no lock: files appear whole, and two writers of one key hold the same result."""

    def __init__(self) -> None:
        self._folder = cache_dir() / "runs"
        require_writable_folder(self._folder)

    def get(self, key: str) -> RunRecord | None:
        """None also for a damaged record, which is then run again."""
        try:
            record = RunRecord.model_validate_json((self._folder / f"{key}.json").read_bytes())
        except (OSError, ValidationError):
            return None
        return record if record.key == key else None

    def put(self, record: RunRecord) -> None:
        write_text(self._folder / f"{record.key}.json", record.model_dump_json())
