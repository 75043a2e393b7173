name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv pip install --system --torch-backend cpu -e ".[dev]"
      - name: Lint, check types and build the docs
        if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          lint-imports
          mypy
          mkdocs build --strict
      - run: pytest

  lowest-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv pip install --system --torch-backend cpu --resolution lowest-direct -e .
      - run: uv pip install --system hypothesis jsonschema pytest pytest-xdist
      - run: pytest tests/data tests/training tests/shortcuts/test_check.py tests/test_released_files.py
