# `mkdocs build --strict` writes the docs to site/, and `mkdocs serve` shows them.
site_name: pib-bench
use_directory_urls: false
hooks: [docs/site.py]
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/keywords.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Getting started:
      - docs/install.md
      - docs/tutorial.md
      - docs/own-data.md
  - Guides:
      - docs/evaluate.md
      - docs/models.md
      - docs/own-loop.md
      - docs/compare.md
      - docs/leaderboard.md
      - docs/explain.md
      - docs/new-task.md
      - docs/check.md
      - docs/fix.md
      - docs/predict.md
      - docs/tables.md
  - Reference:
      - docs/terms.md
      - Dataset card: dataset_card.md
      - docs/protocols.md
      - docs/results.md
      - docs/speed.md
      - docs/entry.md
      - docs/api.md
      - CHANGELOG.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md
      - benchmarks/README.md
