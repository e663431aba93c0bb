import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

from ipucli.core.errors import MachineError
from ipucli.datasets.catalogue import DATASETS, Split
from ipucli.datasets.downloads import PUBLISHED
from ipucli.datasets.loading import synthetic
from tests.helpers import idx_bytes, need_fashion_mnist, samples_of, write_cifar, write_mnist

MNIST, CIFAR, DATA = DATASETS["mnist"], DATASETS["cifar10"], Path("data")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("subfolders", [False, True])
def test_idx_in_every_layout(zipped, subfolders):
    written = write_mnist(DATA, zipped=zipped, subfolders=subfolders)
    for split, prefix in ((Split.TRAIN, "train"), (Split.VALIDATION, "t10k")):
        images = samples_of(MNIST, DATA, split)
        assert np.array_equal(images.pixels[..., 0], written[prefix][0])
        assert np.array_equal(images.labels, written[prefix][1])


def test_idx_as_browsers_and_unpackers_leave_it():
    write_mnist(DATA)
    (DATA / "train-images-idx3-ubyte").rename(DATA / "train-images.idx3-ubyte")
    (DATA / "train-labels-idx1-ubyte").rename(DATA / "train-labels-idx1-ubyte.gz")
    assert samples_of(MNIST, DATA, Split.TRAIN).size == 64


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("images-idx3", lambda content: b"", "is empty"),
        ("images-idx3", lambda content: content[:-1], "cut short"),
        ("images-idx3", lambda content: content[:6], "not an IDX file"),
        ("images-idx3", lambda content: gzip.compress(content)[:-20], "cut short"),
        ("images-idx3", lambda content: b"<html>Not found</html>", "not an IDX file"),
        ("images-idx3", lambda content: idx_bytes(np.zeros((0, 28, 28))), "holds no data"),
        ("images-idx3", lambda content: idx_bytes(np.zeros((64, 8, 8))), "8x8, not 28x28"),
        ("labels-idx1", lambda content: idx_bytes(np.zeros(3)), "3 labels for 64 images"),
        ("labels-idx1", lambda content: idx_bytes(np.full(64, 26)), "go up to 26"),
    ],
)
def test_bad_idx(name, spoil, words):
    write_mnist(DATA)
    path = DATA / f"train-{name}-ubyte"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(MachineError, match=words):
        samples_of(MNIST, DATA, Split.TRAIN)


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10"])
def test_a_named_folder_is_the_only_place_looked_in(name):
    with pytest.raises(MachineError, match="there is no folder"):
        samples_of(DATASETS[name], DATA, Split.TRAIN)
    DATA.mkdir()
    with pytest.raises(MachineError, match=f"no {name} in"):
        samples_of(DATASETS[name], DATA, Split.TRAIN)


def test_debians_fashion_mnist_needs_no_path():
    need_fashion_mnist()
    images = samples_of(DATASETS["fashion-mnist"], None, Split.VALIDATION)
    assert np.bincount(images.labels).tolist() == [1000] * 10


def test_cifar_planes_become_channels():
    pixels, labels = write_cifar(DATA)
    images = samples_of(CIFAR, DATA, Split.VALIDATION)
    assert np.array_equal(images.pixels, pixels)
    assert np.array_equal(images.labels, labels)
    assert samples_of(CIFAR, DATA / "cifar-10-batches-bin", Split.TRAIN).size == 80


@pytest.mark.parametrize(("length", "words"), [(0, "empty"), (5000, "cut"), (3073, "cut")])
def test_cut_cifar(length, words):
    write_cifar(DATA)
    path = DATA / "cifar-10-batches-bin/data_batch_3.bin"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(MachineError, match=f"data_batch_3.bin is {words}"):
        samples_of(CIFAR, DATA, Split.TRAIN)


def test_every_fifth_digit_is_held_out():
    train, held_out = (
        samples_of(DATASETS["digits"], None, split) for split in (Split.TRAIN, Split.VALIDATION)
    )
    assert (train.pixels.shape, held_out.pixels.shape) == ((1437, 32, 32, 1), (360, 32, 32, 1))
    assert train.labels[:8].tolist() == [1, 2, 3, 4, 6, 7, 8, 9]
    assert held_out.labels[:2].tolist() == [0, 5]
    assert (train.pixels.min(), train.pixels.max()) == (0, 255)


@pytest.mark.parametrize("dataset", DATASETS.values(), ids=DATASETS)
def test_every_source_reads_or_says_what_it_lacks(dataset):
    assert dataset.source.downloads == (dataset.name in PUBLISHED)
    DATA.mkdir()
    if dataset.source.reads_dataset_path:
        with pytest.raises(MachineError, match="data") as failure:
            samples_of(dataset, DATA, Split.TRAIN)
        assert failure.value.hint
    else:
        assert samples_of(dataset, DATA, Split.TRAIN).size == dataset.train_size


def test_synthetic_labels_are_whole_and_varied():
    images = synthetic(DATASETS["imagenet"], Split.TRAIN)
    assert images.size == 1_281_167
    assert images.labels.dtype.kind == "i"
    assert len(set(images.labels)) > 100


def test_as_torchvision_leaves_it():
    write_mnist(DATA / "MNIST/raw")
    assert samples_of(MNIST, DATA, Split.TRAIN).size == 64
    planes = np.random.RandomState(0).randint(0, 256, (2, 3072), np.uint8)
    (DATA / "cifar-10-batches-py").mkdir()
    for protocol in (2, 4):
        content = pickle.dumps({"data": planes, "labels": [7, 1]}, protocol)
        (DATA / "cifar-10-batches-py/test_batch").write_bytes(content)
        images = samples_of(CIFAR, DATA, Split.VALIDATION)
        assert images.labels.tolist() == [7, 1]
        assert np.array_equal(images.pixels[..., 1].ravel(), planes[:, 1024:2048].ravel())


def test_a_pickled_batch_runs_no_code():
    DATA.mkdir()
    (DATA / "test_batch").write_bytes(b"cos\nmkdir\n(S'made'\ntR.")
    with pytest.raises(MachineError, match="no batch of CIFAR"):
        samples_of(CIFAR, DATA, Split.VALIDATION)
    assert not Path("made").exists()
