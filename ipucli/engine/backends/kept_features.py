"""A frozen backbone's features, which the cache keeps by picture."""

from __future__ import annotations

import math
import zlib
from typing import Callable, Iterable, Mapping, Tuple

import numpy as np

import ipucli
from ipucli.cluster.group import ProcessGroup
from ipucli.cluster.hardware import cpu_features, usable_cores
from ipucli.core.arrays import Array
from ipucli.core.errors import RunError
from ipucli.datasets.samples import Images, PictureFiles, Samples, TfRecords
from ipucli.engine.inference import Output, output_layers
from ipucli.planning.plan import Plan
from ipucli.storage.cache import Shelf, fingerprint

# Told how many of how many images are done, and the seconds since the first ones were.
OnFeatures = Callable[[int, int, float], None]
# Gives the number and the features of each sample that is this process's share, and can be read.
Compute = Callable[["Images | PictureFiles"], Iterable[Tuple[int, Array]]]


def kept_features(
    plan: Plan, samples: Samples, weights: Mapping[str, Array], group: ProcessGroup, runtime: str,
    compute: Compute,
) -> Images:  # fmt: skip
    """Those that the cache lacks are computed, and kept for any run with this backbone."""
    if isinstance(samples, TfRecords):
        raise RunError("the features of TFRecords are not kept")
    digests = samples.digests
    with Shelf("features", _key(plan, weights, runtime)) as shelf:
        found = shelf.find(digests)
        known = {digest for own in group.gather([*found]) for digest in own}
        new = [*{digest: n for n, digest in enumerate(digests) if digest not in known}.values()]
        wanted = samples.only(new)
        for number, row in compute(wanted) if new else ():
            if not np.isfinite(row).all():
                raise RunError("the frozen layers' outputs are not finite", "try precision: 32.32")
            digest = digests[new[number]]
            found[digest] = row.tobytes()
            shelf.add(digest, found[digest])
        lost = {digests[new[number]]: why for number, why in wanted.lost.items()}
        samples.lost.update({n: lost[digest] for n, digest in enumerate(digests) if digest in lost})
    # Of the processes that have a picture's features, the first sends them to the rest.
    owners = {d: rank for rank, own in [*enumerate(group.gather([*found]))][::-1] for d in own}
    shape = plan.graph.layers[-2].output_shape
    blank = bytes(4 * math.prod(shape))
    content = b"".join(found[d] if owners.get(d) == group.rank else blank for d in digests)
    rows = group.sum(np.frombuffer(content, np.float32).reshape(-1, *shape))
    are_there = np.array([digest in owners for digest in digests])
    return Images(rows, samples.labels, samples.size, are_there)


def _key(plan: Plan, weights: Mapping[str, Array], runtime: str) -> str:
    """All that the features depend on, down to their last bits. Like nodes share them."""
    config, backbone = plan.config, output_layers(plan.graph, Output.FEATURES)
    layers = [
        (x.name, type(x.operation).__name__, vars(x.operation), x.inputs) for x in backbone.layers
    ]
    return fingerprint(
        ipucli.__version__, runtime, sorted(cpu_features()), usable_cores(), config.precision,
        config.nanoo, config.bfloat16, config.tf32, config.eight_bit_transfer,
        config.score_mirrored, plan.dataset.preparation, layers,
        [zlib.crc32(np.ascontiguousarray(weights[name]).data) for name in backbone.weights],
    )  # fmt: skip
