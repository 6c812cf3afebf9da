# Builds the wheel for a version's tag, tries it in a new environment, and keeps it with the run. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/make-wheel
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls dist/gpubench_cuda-"${GITHUB_REF_NAME#v}"-*.whl
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/torch"
          "$RUNNER_TEMP/torch/bin/pip" install torch --index-url https://download.pytorch.org/whl/cpu
          GPUBENCH_TEST_PYTHON=$RUNNER_TEMP/torch/bin/python scripts/test-packages dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error
