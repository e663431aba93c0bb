import io
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ipucli import api
from ipucli.core.errors import MachineError
from ipucli.datasets import pictures
from ipucli.datasets.catalogue import DATASETS, Split
from tests.datasets.formats import square, write_classes
from tests.helpers import contents_of, samples_of

FOLDER, DATA = DATASETS["folder"], Path("data")
# Bright in its top left corner alone.
UPRIGHT = Image.fromarray(np.kron([[200, 40], [40, 40]], np.ones((16, 16))).astype(np.uint8))
TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.mark.parametrize(
    ("picture", "kind", "options"),
    [
        (UPRIGHT, "PNG", {}),
        (UPRIGHT.convert("P"), "GIF", {}),
        (UPRIGHT.convert("RGBA"), "PNG", {}),
        (UPRIGHT.convert("CMYK"), "JPEG", {"quality": 95}),
        (UPRIGHT.convert("RGB"), "BMP", {}),
        (UPRIGHT.convert("RGB"), "WEBP", {"lossless": True}),
        (UPRIGHT.rotate(90), "JPEG", {"exif": TURNED, "quality": 95}),
        (Image.fromarray(np.asarray(UPRIGHT).astype(np.uint16) * 257), "PNG", {}),
    ],
)
def test_every_form_gives_the_same_pixels(picture, kind, options):
    picture.save("a.jpg", kind, **options)
    expected = np.asarray(UPRIGHT.convert("RGB"))
    np.testing.assert_allclose(square(Path("a.jpg"), 32), expected.astype(int), atol=3)


def test_augmentation_is_a_function_of_its_seed():
    UPRIGHT.save("a.png")
    made = [square(Path("a.png"), 16, seed).tobytes() for seed in (*range(20), 0)]
    assert (len(set(made)), made[0]) == (20, made[-1])


def test_litter_is_passed_over_and_unreadable_pictures_are_named(cli, write):
    write_classes("data/Train")
    write_classes("data/val", 2, ["chat", unicodedata.normalize("NFD", "größe 1")])
    for litter in (".DS_Store", "chat/._0.JPG", "chat/Thumbs.db", "__MACOSX/a.jpg", "notes.txt"):
        write("x", f"data/Train/{litter}")
    Path("data/Train/chat/a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    cut = Path("data/Train/chat/0.JPG")
    cut.write_bytes(cut.read_bytes()[:-300])
    training, validation = (
        contents_of(FOLDER, DATA, split) for split in (Split.TRAIN, Split.VALIDATION)
    )
    assert training.class_names == validation.class_names == ("chat", "größe 1")
    assert (training.samples.size, validation.samples.labels.tolist()) == (19, [0, 0, 1, 1])

    flags = ("--dataset", "folder", "--dataset-path", "data", "--format", "json")
    (record,) = cli("plan", *flags, "--check-data").records
    first, second = (finding["message"] for finding in record["findings"])
    assert "0.JPG cannot be read" in first
    assert "a.HEIC is damaged" in second
    assert record["steps"]["total_updates"] == 19
    assert record["model"]["layers"][-1]["output_shape"] == [2]


def test_without_the_data_a_note_says_what_was_skipped():
    record = api.plan("photos")
    assert [finding["rule"] for finding in record["findings"]] == ["checks-skipped"]
    assert (record["ok"], record["steps"]) == (True, None)
    assert not api.validate("photos", train_size=5, validation_size=5, num_classes=2)["ok"]


def test_a_split_is_seeded_and_takes_its_share_of_each_class():
    write_classes(DATA)
    quarter = FOLDER._replace(validation_split=0.3)
    training, validation = (
        samples_of(quarter, DATA, split) for split in (Split.TRAIN, Split.VALIDATION)
    )
    assert validation.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert len({*training.paths, *validation.paths}) == 20
    assert (
        samples_of(quarter._replace(split_seed=1), DATA, Split.VALIDATION).paths != validation.paths
    )
    moved = samples_of(quarter, DATA.rename("moved"), Split.VALIDATION)
    assert moved.paths == [path.replace("data", "moved") for path in validation.paths]


def test_a_class_that_training_lacks_is_refused():
    write_classes("data/train")
    write_classes("data/val", 1, ["chat", "dog"])
    with pytest.raises(MachineError, match="has the class 'dog'"):
        samples_of(FOLDER, DATA, Split.VALIDATION)


def test_a_format_that_would_run_another_program_is_no_picture():
    UPRIGHT.save(file := io.BytesIO(), "EPS")
    Path("a.jpg").write_bytes(file.getvalue())
    assert pictures.fault_of(Path("a.jpg")) == "is no picture"


@pytest.mark.parametrize("classes", [("invalid", "valid"), ("bus", "car", "train")])
def test_a_class_may_have_a_splits_name(classes):
    write_classes(DATA, classes=classes)
    for dataset in (FOLDER, FOLDER._replace(class_names=classes)):
        found = contents_of(dataset, DATA, Split.VALIDATION)
        assert (found.class_names, found.samples.size) == (classes, len(classes))


def test_with_nothing_held_out_there_is_nothing_to_score():
    write_classes(DATA)
    whole = FOLDER._replace(validation_split=0)
    assert samples_of(whole, DATA, Split.TRAIN).size == 20
    with pytest.raises(MachineError, match="no validation picture"):
        samples_of(whole, DATA, Split.VALIDATION)


def test_splits_are_known_by_their_usual_names():
    for name, each in (("Training_Set", 4), ("validation-data", 2), ("test", 1)):
        write_classes(DATA / name, each)
    assert [samples_of(FOLDER, DATA, split).size for split in Split] == [8, 4, 2]
