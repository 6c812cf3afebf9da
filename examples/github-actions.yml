# A nightly gate, on a self-hosted GPU runner that has gpubench installed.
name: kernels
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

jobs:
  gate:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4 # saved only if the job passes, so a regression never becomes the baseline
        with:
          path: history
          key: gpubench-${{ github.run_id }}
          restore-keys: gpubench-
      - name: Measure
        run: gpubench --preset headline --device cuda --require-all -o new.json -o report.html -o junit.xml
      - name: Compare with the last five nights
        if: hashFiles('history/*.json') != ''
        run: gpubench compare history/*.json new.json --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Keep this run
        run: |
          mkdir -p history
          cp new.json "history/$(date -u +%FT%H%M).json"
          find history -name '*.json' | sort | head -n -5 | xargs -r rm
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpubench
          path: |
            new.json
            report.html
            junit.xml
