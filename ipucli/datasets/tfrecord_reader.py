"""Reads records in any order, from many threads at once.

Only one thread runs Python at a time, so what is done here limits how many images a process can
feed. A record costs one system call, which lets the others run, and Python never copies it.
"""

from __future__ import annotations

import contextlib
import os
import resource
import weakref

import numpy as np

from ipucli.core.arrays import Array
from ipucli.datasets.samples import TfRecords
from ipucli.datasets.tfrecords import FOOTER, HEADER

# TensorFlow takes an array without copying it only if it starts at a multiple of this.
_ALIGNMENT = 64


class TfRecordReader:
    """`lengths` are the records' own, in bytes, by index."""

    def __init__(self, records: TfRecords) -> None:
        counts = [len(edges) - 1 for edges in records.boundaries]
        self.lengths = np.concatenate([*map(np.diff, records.boundaries)]) - HEADER - FOOTER
        starts = np.concatenate([edges[:-1] for edges in records.boundaries]) + HEADER
        shards = np.repeat(np.arange(len(counts)), counts)
        self._places, self._paths = np.stack([shards, starts, self.lengths], 1), records.shards
        self._open: dict[int, int] = {}
        self._most_open = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        weakref.finalize(self, _close_all, self._open)

    def read(self, indices: Array) -> Array:
        """The records end to end, as bytes. One that cannot be read is left as zeros."""
        places = self._places[indices].tolist()
        size = sum(length for _, _, length in places)
        room = np.empty(size + _ALIGNMENT, np.uint8)
        joined = room[-room.ctypes.data % _ALIGNMENT :][:size]
        view, end = joined.data, 0
        for shard, start, length in places:
            part, end = view[end : end + length], end + length
            if self._read_into(part, shard, start) < length:
                part[:] = bytes(length)
        return joined

    def _read_into(self, part: memoryview, shard: int, start: int) -> int:
        with contextlib.suppress(OSError):  # A descriptor can go stale, so a new one is tried too.
            if shard in self._open:
                return os.preadv(self._open[shard], [part], start)
        try:
            descriptor = os.open(self._paths[shard], os.O_RDONLY)
            try:
                return os.preadv(descriptor, [part], start)
            finally:
                has_room = len(self._open) < self._most_open
                if not (has_room and self._open.setdefault(shard, descriptor) == descriptor):
                    os.close(descriptor)
        except OSError:
            return 0


def _close_all(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
