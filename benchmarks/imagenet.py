"""The ImageNet pipeline beside a plain tf.data one that does the same work.

It writes TFRecords of scikit-image's photographs, and reads them in fresh processes.
"""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from _timing import report

ROUNDS, MICRO, IMAGES, RECORDS = 5, 16, 4000, 2000


def ours(folder: Path) -> Any:
    from ipucli.datasets.catalogue import Split
    from ipucli.engine.data.pipeline import training_input
    from tests.helpers import plan_of, samples_of

    records = samples_of(plan_of(dataset="imagenet").dataset, folder, Split.TRAIN)
    plan = plan_of(dataset="imagenet", micro_batch_size=MICRO, train_size=records.size, seed=1)
    return training_input(plan, plan.training, records, 0, "float32")


def plain(folder: Path) -> Any:
    from ipucli.engine.compat import tf

    corners = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]
    form = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
        **dict.fromkeys(corners, tf.io.VarLenFeature(tf.float32)),
    }

    def load(record: Any) -> Any:
        given = tf.io.parse_single_example(record, form)
        jpeg, boxes = given["image/encoded"], tf.stack([given[c].values for c in corners], 1)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(jpeg), boxes[None], use_image_if_no_bounding_boxes=True
        )
        window = tf.concat([start[:2], size[:2]], 0)
        image = tf.io.decode_and_crop_jpeg(jpeg, window, 3, dct_method="INTEGER_FAST")
        image = tf.compat.v1.image.resize(tf.image.random_flip_left_right(image), [224, 224])
        image = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return image, given["image/class/label"] - 1

    auto, shards = tf.data.AUTOTUNE, tf.data.Dataset.list_files(str(folder / "train-*"))
    records = shards.interleave(tf.data.TFRecordDataset, 10, num_parallel_calls=auto)
    return records.shuffle(1000).repeat().map(load, auto).batch(MICRO, True).prefetch(auto)


def consume(pipeline: str, folder: str) -> None:
    batches = iter({"ours": ours, "plain": plain}[pipeline](Path(folder)))
    for _ in range(10):
        next(batches)
    began = time.perf_counter()
    for _ in range(IMAGES // MICRO):
        next(batches)
    print(
        IMAGES / (time.perf_counter() - began), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    del batches  # If it were still reading as Python exits, that would wait for it for ever.


def serial_work(folder: str) -> None:
    """Prints the microseconds an image of the steps that more cores cannot share.

    They are the reader's Python, apart from its system calls, and handing each finished row over.
    Each is timed as its own thread's CPU time, since the threads that it wakes would add theirs.
    """
    import numpy as np

    from ipucli.datasets.catalogue import Split
    from ipucli.datasets.tfrecord_reader import TfRecordReader
    from ipucli.engine.compat import tf
    from tests.helpers import plan_of, samples_of

    reader = TfRecordReader(
        samples_of(plan_of(dataset="imagenet").dataset, Path(folder), Split.TRAIN)
    )
    rows = np.random.RandomState(0).randint(RECORDS, size=(IMAGES, MICRO))
    with mock.patch("os.preadv", lambda _, parts, __: len(parts[0])):
        began = time.thread_time()
        for row in rows:
            tf.numpy_function(reader.read, [row], tf.uint8)
        python = (time.thread_time() - began) / rows.size
    # A back end takes its rows in C++, so what it costs to ask from Python is taken off.
    nothing = tf.data.Dataset.from_tensors((0, 0)).repeat().prefetch(8)
    handing = seconds_to_take_a_row(ours(Path(folder))) - seconds_to_take_a_row(nothing)
    print(1e6 * python, 1e6 * handing / MICRO)


def seconds_to_take_a_row(pipeline: Any) -> float:
    batches, seconds = iter(pipeline), []
    for _ in range(20):
        time.sleep(0.3)  # Long enough for the next rows to be ready.
        began = time.thread_time()
        taken = [next(batches) for _ in range(4)]
        seconds.append((time.thread_time() - began) / len(taken))
        taken.clear()
    return statistics.median(seconds)


def in_a_new_process(*arguments: str) -> list[float]:
    said = subprocess.check_output([sys.executable, __file__, *arguments], text=True)
    return [float(word) for word in said.split()]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        in_a_new_process("write", name)
        ways = [("plain", f"{name}/small"), ("ours", f"{name}/small"), ("ours", f"{name}/large")]
        rounds = [[in_a_new_process(*way) for way in ways] for _ in range(ROUNDS)]
        python, handing = in_a_new_process("serial", f"{name}/small")
    theirs, small, large = ([*map(statistics.median, zip(*each))] for each in zip(*rounds))
    report("A plain tf.data pipeline", theirs[0], "images/s")
    report("ipucli's time for an image, over that", theirs[0] / small[0], "x", 1)
    report("Serial work an image: the reader's Python", python, "us")
    report("Serial work an image: handing rows over", handing, "us")
    report("Serial work an image, in all", python + handing, "us", 20)
    report("That as a share of an image's time", (python + handing) * small[0] / 1e4, "%")
    report("Peak memory with ten times the data", large[1] / small[1], "x")


def write(folder: str) -> None:
    from tests.datasets.formats import photographs, write_imagenet

    write_imagenet(f"{folder}/small", photographs(), RECORDS, 3)
    write_imagenet(f"{folder}/large", photographs(), 10 * RECORDS, 3)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).absolute().parent.parent))
    if not sys.argv[1:]:
        main()
    elif sys.argv[1] == "write":
        write(sys.argv[2])
    elif sys.argv[1] == "serial":
        serial_work(sys.argv[2])
    else:
        consume(*sys.argv[1:])
