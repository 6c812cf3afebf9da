# Two jobs for a self-hosted GPU runner that has gpubench installed: a nightly history, and a gate for pull requests.
# Copy this file to .github/workflows/.
#
# As written, it measures only gpubench's built-in kernels. To measure yours, replace `--preset headline` in all three
# places with `--config nightly.json`, a spec in your repository that names them; docs/history.md has one.
# To accept an intended slowdown, set the repository variable GPUBENCH_ACCEPT to the commit that the summary names.
name: kernels
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  nightly:
    if: github.event_name != 'pull_request'
    runs-on: [self-hosted, linux]
    concurrency: gpubench-history
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        with:
          path: history
          key: gpubench-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpubench-
      - name: Measure
        run: |
          mkdir -p history
          gpubench --preset headline --device cuda --require-all -o "history/$(date -u +%FT%H%M%S)-$GITHUB_RUN_ID.json.gz"
      # A slow run is saved too, to show when the slowdown began. Later runs are still held to the faster time.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: history
          key: gpubench-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Judge the history
        if: ${{ !cancelled() }}
        env:
          ACCEPT: ${{ vars.GPUBENCH_ACCEPT }}
        run: |
          runs=(history/*.json.gz)
          if ((${#runs[@]} < 2)); then
            echo "The history begins with this run." | tee -a "$GITHUB_STEP_SUMMARY"
          else
            gpubench history history --accept "${ACCEPT:-}" -o history.html --format markdown >>"$GITHUB_STEP_SUMMARY"
          fi
      # GitHub drops a cache that has not been used for a week, so the runs are also kept here.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gpubench-history
          path: |
            history
            history.html

  # It measures the base and the head on the same card, so it needs no saved results. It skips pull requests from forks,
  # whose code would run on your machine.
  pull-request:
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    permissions:
      contents: read
      pull-requests: write
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
      HEAD: ${{ github.event.pull_request.head.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ env.BASE }}
          path: base
      - uses: actions/checkout@v4
        with:
          ref: ${{ env.HEAD }}
          path: head
      - name: Measure both commits
        # Exit status 1 means that a row failed. That is left for `compare` to judge, since the pull request may fix it.
        run: |
          rm -f old.json new.json summary.md
          (cd base && GITHUB_SHA=$BASE gpubench --preset headline --device cuda --require-all -o ../old.json) || (($? == 1))
          (cd head && GITHUB_SHA=$HEAD gpubench --preset headline --device cuda --require-all -o ../new.json) || (($? == 1))
      - name: Compare them
        run: gpubench compare old.json new.json --format markdown | tee summary.md >>"$GITHUB_STEP_SUMMARY"
      - name: Comment
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: gh pr comment "$PULL_REQUEST" --body-file summary.md
