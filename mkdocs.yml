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
  - Use:
      - docs/tutorial.md
      - docs/own-data.md
      - docs/terms.md
      - docs/install.md
      - docs/evaluate.md
      - docs/models.md
      - docs/prompting.md
      - docs/scan.md
      - docs/check.md
      - docs/predict.md
      - docs/fix.md
      - docs/tables.md
      - docs/explain.md
      - docs/prime.md
      - docs/compare.md
      - docs/leaderboard.md
      - docs/cluster.md
      - docs/own-loop.md
      - docs/new-task.md
  - Reference:
      - Dataset card: dataset_card.md
      - docs/protocols.md
      - docs/entry.md
      - docs/audit.md
      - docs/api.md
      - docs/results.md
      - docs/speed.md
      - docs/real-tables.md
      - CHANGELOG.md
  - Develop:
      - docs/architecture.md
      - CONTRIBUTING.md
      - docs/release.md
      - benchmarks/README.md
