# A nightly gate and a pull-request gate, on a self-hosted GPU runner that has gpubench installed.
# Add your own kernels to its three sweeps with --providers.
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
      # A slow run is kept too. It never becomes the base, and it shows when the slowdown began.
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

  # Both sides are measured now, on one card, so nothing stored can go stale. A fork's code is not run.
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
        # Status 1, a failed row, is left for `compare` to judge: the pull request may be its fix.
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
