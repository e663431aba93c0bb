"""The records of `ckpt show`, `verify` and `diff`. None of them needs TensorFlow."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from ipucli.checkpoints.comparing import tensor_differences
from ipucli.checkpoints.file import read_whole
from ipucli.checkpoints.lookup import (
    Checkpoint,
    checkpoint_folders,
    open_checkpoint,
    some_checkpoints,
)
from ipucli.core.errors import CheckError
from ipucli.engine.stored_config import stored_texts
from ipucli.reporting.scores import scored_checkpoints


def describe(path: Path) -> dict[str, Any]:
    checkpoint = open_checkpoint(path)
    header, state = read_whole(checkpoint.path)
    return {
        **scored_checkpoints(checkpoint.path)[0].record(),
        "seed": header.progress.seed if header else None,
        "config": stored_texts(checkpoint) if header else None,
        "parameters": sum(array.size for array in state.weights.values()),
        "optimizer_state": sorted({name.rpartition("/")[2] for name in state.optimizer}),
        "tensors": [
            {"name": name, "shape": list(array.shape), "dtype": array.dtype.name}
            for name, array in state.weights.items()
        ],
    }


def verify_all(paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """The application's files have no checksums, so only a cut or a NaN can show in them."""
    for place in (each for path in paths for each in checkpoint_folders(path) or [path]):
        for path in (listed.path for listed in some_checkpoints(place)):
            header, fault = None, None
            try:
                header, state = read_whole(path)
                broken = (name for name, a in state.weights.items() if not np.isfinite(a).all())
                fault = next((f"in {path}, {name} is not finite" for name in broken), None)
            except CheckError as error:
                fault = error.message
            yield {"path": str(path), "ok": not fault, "checksums": bool(header), "problem": fault}


def compare(one: Path, other: Path) -> dict[str, Any]:
    first, second = open_checkpoint(one), open_checkpoint(other)
    return {
        "paths": [str(first.path), str(second.path)],
        "updates": [first.update, second.update],
        "config": _config_differences(first, second) if first.header and second.header else None,
        "tensors": [
            {"name": name, "shapes": shapes, "largest_difference": largest}
            for name, shapes, largest in tensor_differences(first, second)
        ],
    }


def _config_differences(one: Checkpoint, other: Checkpoint) -> dict[str, list[Any]]:
    ours, theirs = stored_texts(one), stored_texts(other)
    pairs = {name: [ours.get(name), theirs.get(name)] for name in {**ours, **theirs}}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
