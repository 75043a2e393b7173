name: Leaderboard

on:
  pull_request:
    paths: ["leaderboard/**", "pib_bench/**"]
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install torch==2.13.0 .
      - name: Validate every entry, and build the pages
        run: pib-bench leaderboard build --site "$RUNNER_TEMP/site" --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Check that the committed board is that of the entries
        run: git diff --exit-code -- leaderboard/leaderboard.json
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v3
        with:
          path: ${{ runner.temp }}/site

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
