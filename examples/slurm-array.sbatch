#!/usr/bin/env bash
# Splits a sweep over the four tasks of a Slurm job array. Each task runs one part (a shard) and writes shard-N.json.
# The script's arguments go to gpubench. Submit it, and then join the parts:
#   sbatch --wait --gpus=1 examples/slurm-array.sbatch --preset llm --device cuda --require-all
#   gpubench merge shard-*.json -o llm.json
#SBATCH --job-name=gpubench
#SBATCH --array=1-4
set -euo pipefail
exec gpubench "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" -o "shard-$SLURM_ARRAY_TASK_ID.json"
