import functools
import gc
import os
import sys

# Before any Hugging Face library is imported: no test reaches the Hub.
os.environ["HF_HUB_OFFLINE"] = "1"
# Tiny models gain nothing from threads, which spin for each other on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from hypothesis import settings

# With PyTorch and Transformers loaded, a full collection takes most of a second.
gc.set_threshold(100_000, 20, 50)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

if sys.platform == "darwin":
    import torch

    # The tests expect the CPU's rounding, and a virtual Mac claims a GPU that may not work.
    torch.backends.mps.is_available = functools.cache(lambda: False)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Generate the rows before the test processes start, which would each do it."""
    if getattr(session.config.option, "numprocesses", 0) and not hasattr(session.config, "workerinput"):
        from pib_bench import list_tasks
        from pib_bench.tasks.rows import load_rows

        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PIB_BENCH_CACHE", str(session.config.cache.mkdir("rows").parent))
            load_rows(list_tasks())


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def shared_rows(request):
    """Generated once and kept between test runs. The cache key covers the grammars and the generator."""
    return request.config.cache.mkdir("rows")


def _cache_at(folder, shared_rows, patch):
    if sys.platform == "win32":
        import _winapi

        # There, a symbolic link takes an administrator.
        _winapi.CreateJunction(str(shared_rows), str(folder / "rows"))
    else:
        (folder / "rows").symlink_to(shared_rows)
    patch.setenv("PIB_BENCH_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory, shared_rows):
    with pytest.MonkeyPatch.context() as patch:
        yield _cache_at(tmp_path_factory.mktemp("cache"), shared_rows, patch)


@pytest.fixture
def new_cache(tmp_path_factory, shared_rows, monkeypatch):
    """Call it to forget every finished run, as on another machine."""
    return lambda: _cache_at(tmp_path_factory.mktemp("cache"), shared_rows, monkeypatch)


@pytest.fixture(autouse=True)
def cache(new_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return new_cache()


@pytest.fixture(scope="session")
def all_rows(session_cache):
    from pib_bench import list_tasks
    from pib_bench.tasks.rows import load_rows

    return {rows.task.name: rows for rows in load_rows(list_tasks())}


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tiny_models import save_tiny

    return save_tiny("bert", tmp_path_factory.mktemp("bert"))


@pytest.fixture
def processor(monkeypatch):
    """Call it to say whether the processor multiplies in bfloat16, whatever this one does."""

    def claim(native):
        for module in ("bfloat16", "devices", "memory", "encoder", "fast_layers"):
            monkeypatch.setattr(f"pib_bench.models.{module}.has_native_bfloat16", lambda _: native)

    return claim


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process. Returns its exit code, and all that it printed."""
    from pib_bench.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["pib-bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = "".join(capsys.readouterr())
        code = stop.value.code or 0
        return (1, printed + code) if isinstance(code, str) else (code, printed)

    return run
