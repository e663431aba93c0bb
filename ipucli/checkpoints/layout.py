"""Writes an HDF5 file as plain bytes: its own structure, with the arrays in the gaps.

HDF5 takes longer over ResNet-50's 500 arrays than the disk does, and does not recover from a disk
that fills under it. So it only lays a file out, in memory, once for all of a run's checkpoints.
"""

from __future__ import annotations

import io
from functools import lru_cache
from typing import Any, BinaryIO, Callable, NamedTuple, Tuple

import h5py
import numpy as np

from ipucli.core.arrays import Array

# An array's place in the file, its shape and its type.
Slot = Tuple[str, Tuple[int, ...], str]
# A group, the name of one of its attributes, and a number, a text or texts.
Attribute = Tuple[str, str, Any]


class Layout(NamedTuple):
    """`pieces` are in the file's order: HDF5's own bytes, or the place of an array."""

    pieces: tuple[bytes | str, ...]

    def write(self, file: BinaryIO, array_at: Callable[[str], Array]) -> None:
        for piece in self.pieces:
            file.write(
                piece if isinstance(piece, bytes) else np.ascontiguousarray(array_at(piece)).data
            )


@lru_cache(maxsize=1)
def lay_out(slots: tuple[Slot, ...], attributes: tuple[Attribute, ...]) -> Layout:
    at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    at_once.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    at_once.set_obj_track_times(False)
    with_groups = h5py.h5p.create(h5py.h5p.LINK_CREATE)
    with_groups.set_create_intermediate_group(True)
    image, extents = io.BytesIO(), []
    with h5py.File(image, "w") as file:
        for place, shape, dtype in slots:
            form = h5py.h5t.py_create(np.dtype(dtype)), h5py.h5s.create_simple(shape)
            made = h5py.h5d.create(file.id, place.encode(), *form, at_once, with_groups)
            extents.append((made.get_offset(), made.get_storage_size(), place))
        for group, name, value in attributes:
            stored = value if isinstance(value, int) else np.array(value, "S")
            file.require_group(group).attrs[name] = stored
    content, done = image.getbuffer(), 0
    pieces: list[bytes | str] = []
    for offset, size, place in sorted(extent for extent in extents if extent[1]):
        pieces += [bytes(content[done:offset]).ljust(offset - done, b"\0"), place]
        done = offset + size
    return Layout((*pieces, bytes(content[done:])))
