#!/usr/bin/env bash
# One shard of a sweep for each task of a job array. The arguments go to gpubench:
#   sbatch --wait --gpus=1 examples/slurm-array.sbatch --preset llm --device cuda --require-all
#   gpubench merge shard-*.json -o llm.json
#SBATCH --job-name=gpubench
#SBATCH --array=1-4
set -euo pipefail
exec gpubench "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" -o "shard-$SLURM_ARRAY_TASK_ID.json"
