"""Reads every record of a streamed data set, to find the one that would stop a run."""

from __future__ import annotations

import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import google_crc32c
from PIL import Image

from ipucli.core.errors import MachineError
from ipucli.datasets import tfrecords
from ipucli.datasets.faults import damaged
from ipucli.datasets.samples import TfRecordForm, TfRecords, Unreadable
from ipucli.storage.cache import OnProgress, cached, fingerprint

_MASK = 0xA282EAD8


def check_label(place: str, label: int, form: TfRecordForm, classes: int) -> None:
    first, last = form.first_label, form.first_label + classes - 1
    if not first <= label <= last:
        message = f"{place} has the label {label}, but they go from {first} to {last}"
        raise MachineError(message, "check that this is ImageNet, or set num-classes")


def check_every_tfrecord(
    records: TfRecords, classes: int, progress: OnProgress, *, only_jpeg: bool
) -> None:
    """Raises an error for the first bad one. A shard that has passed is not read again."""

    def read(shard: Path, edges: list[int]) -> bytes:
        with shard.open("rb") as file:
            for index, (start, end) in enumerate(zip(edges, edges[1:]), 1):
                label = _checked(shard, index, file.read(end - start), records.form, only_jpeg)
                check_label(f"record {index:,} of {shard}", label, records.form, classes)
        return b"passed"

    def check(number: int) -> None:
        shard, edges = records.shards[number], records.boundaries[number].tolist()
        version = shard.resolve(), (about := shard.stat()).st_size, about.st_ctime_ns
        cached("indexes", fingerprint(version, classes, only_jpeg), lambda: read(shard, edges))

    total = len(records.shards)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            for done, _ in enumerate(pool.map(check, range(total)), 1):
                progress("checking records", done, total)
        except OSError as error:
            message = f"cannot read {error.filename or 'a shard'}: {error.strerror}"
            raise MachineError(message, "check the file and its disk") from error


def explain_tfrecord(records: TfRecords, index: int, classes: int) -> Unreadable:
    """Find out why a run could not use this record."""
    number, place = records.locate(index)
    shard, (start, end) = records.shards[number], records.boundaries[number][place : place + 2]
    try:
        with shard.open("rb") as file:
            file.seek(start)
            label = _checked(shard, place + 1, file.read(end - start), records.form, True)
    except OSError as error:
        return Unreadable(f"{shard} cannot be read: {error.strerror}")
    except MachineError as error:
        return Unreadable(error.message)
    try:
        check_label(f"record {place + 1:,} of {shard}", label, records.form, classes)
    except MachineError as error:
        return Unreadable(error.message, ends_run=True)
    return Unreadable(f"record {place + 1:,} of {shard} cannot be decoded")


def _checked(shard: Path, index: int, framed: bytes, form: TfRecordForm, only_jpeg: bool) -> int:
    """The record's label, once its checksum and its picture have proved sound."""
    record, footer = framed[tfrecords.HEADER : -tfrecords.FOOTER], framed[-tfrecords.FOOTER :]
    checksum = google_crc32c.value(record)
    masked = ((checksum >> 15 | checksum << 17) + _MASK) % 2**32
    # Some writers leave the checksum at 0.
    if int.from_bytes(footer, "little") not in (masked, 0):
        raise damaged(shard, f"is damaged: record {index:,} fails its checksum")
    encoded, label = tfrecords.features(shard, record, form.image, form.label)
    try:
        kinds = ["JPEG"] if only_jpeg else ["JPEG", "PNG"]
        with Image.open(io.BytesIO(encoded), formats=kinds) as picture:
            picture.draft(None, (8, 8))
            picture.load()
    except Exception as error:  # A decoder can raise anything at damaged bytes.
        message = f"record {index:,} of {shard} holds no whole JPEG"
        raise MachineError(message, "write the shard again without it") from error
    return label
