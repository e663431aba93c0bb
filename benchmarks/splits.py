"""The slowest stage of ipucli's split, beside a split by weight count and Graphcore's own.

These are FLOPs from the graph, as a multiple of ipucli's, so no clock is involved.
"""

from __future__ import annotations

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from ipucli import api

PRESETS = {"resnet50": "r50", "cifar_resnet56": "resnet56_16ipus_8k_bn_pipeline"}


def by_weight_count(layers: list[dict[str, Any]], stages: int) -> list[str]:
    """The application's hint: a stage begins where an equal share of the weights is reached."""
    totals = list(accumulate(layer["parameters"] for layer in layers))
    cuts = (bisect_left(totals, totals[-1] * n / stages) for n in range(1, stages))
    return [layers[cut]["name"] for cut in cuts]


def slowest(record: dict[str, Any]) -> int:
    return max(stage["time"] for stage in record["pipeline"]["stages"])


def main() -> None:
    print("Model           Recomputed  Stages  ipucli, GFLOP  Weights  Shipped")
    for model, preset in PRESETS.items():
        shipped = api.plan(preset)["config"]["pipeline_splits"]
        for recomputation, stages in ((r, n) for r in (True, False) for n in (2, 4, 8)):
            # Without recomputation, only a small micro batch leaves the search any choice.
            options = {
                "recomputation": recomputation,
                "micro_batch_size": 16 if recomputation else 1,
            }
            ours = api.plan(preset, split=stages, **options)
            rivals = [by_weight_count(ours["model"]["layers"], stages)]
            rivals += [shipped] if len(shipped) + 1 == stages else []
            ratios = [
                slowest(api.plan(preset, pipeline_splits=splits, **options)) / slowest(ours)
                for splits in rivals
            ]
            row = f"{model:<16}{recomputation!s:<12}{stages:>6}{slowest(ours) / 1e9:>15.2f}"
            print(row + "".join(f"{ratio:>8.2f}x" for ratio in ratios))


if __name__ == "__main__":
    main()
