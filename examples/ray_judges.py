"""Spreads candidates over the GPUs of a Ray cluster, with a Judge on each, and prints the rows as JSON.

    python ray_judges.py /shared/rms_norm.py 4096x4096 /shared/tries/*.cu /shared/best.py:run

The arguments are the op, the sizes and the candidates.
Start the cluster first. Each node needs gpubench, and must see the files under these paths.
"""

import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import ray
from ray.util import ActorPool

import gpubench


class Card:
    def __init__(self, options: dict[str, Any]) -> None:
        self.judge = gpubench.Judge(**options)  # Ray shows it one GPU, as cuda:0.

    def run(self, candidates: Sequence[str]) -> list[dict[str, Any]]:
        """They are submitted together, so that they are compiled side by side."""
        futures = [self.judge.submit(candidate) for candidate in candidates]
        rows: list[dict[str, Any]] = []
        for candidate, future in zip(candidates, futures, strict=True):
            try:
                rows += map(dict, future.result())
            except ValueError as error:
                rows.append({"provider": candidate, "status": "error", "message": str(error)})
        return rows


def start_cards(count: int, **options: Any) -> list[Any]:
    """A candidate cannot end an actor. If something else does, Ray starts it again and repeats its call."""
    gpus = 0 if options.get("device") == "host" else 1
    actor = ray.remote(num_gpus=gpus, max_restarts=-1, max_task_retries=3)(Card)
    return [actor.remote(options) for _ in range(count)]


def judge_all(cards: list[Any], candidates: Sequence[str], at_once: int = 32) -> Iterator[dict[str, Any]]:
    groups = [candidates[start : start + at_once] for start in range(0, len(candidates), at_once)]
    results = ActorPool(cards).map_unordered(lambda card, group: card.run.remote(group), groups)
    return itertools.chain.from_iterable(results)


if __name__ == "__main__":
    op, sizes, *candidates = sys.argv[1:]
    ray.init(address="auto")
    cards = start_cards(int(ray.cluster_resources()["GPU"]), op=op, sizes=sizes, device="cuda")
    for row in judge_all(cards, candidates):
        print(json.dumps(row), flush=True)
