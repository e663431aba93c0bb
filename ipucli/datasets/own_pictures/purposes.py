"""What the name of a folder or a table says about what it holds."""

from __future__ import annotations

import re
from enum import Enum


class Purpose(Enum):
    """Each value matches the words that mean it."""

    TRAINING = "train(ing)?"
    VALIDATION = "val(id(ation|ate)?)?|dev|eval(uation)?|holdout"
    TEST = "test(ing)?"
    PREDICTION = "pred(ict(ion)?)?|unlabell?ed"


_FILLER = "((data)?set|data|images?|imgs?|labels?)?"


def purpose_of(name: str) -> Purpose | None:
    """The purpose that one word of the name has, as in `seg_train`, `val2017` or `TestSet`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    meant = [p for p in Purpose if any(re.fullmatch(f"({p.value}){_FILLER}", w) for w in words)]
    return meant[0] if len(meant) == 1 else None


def is_plain_split_name(name: str) -> bool:
    """Whether the name says nothing but a purpose. `bullet_train` might be a class."""
    return any(re.fullmatch(f"({p.value})[ _-]?{_FILLER}\\d*", name.lower()) for p in Purpose)


def holds_annotations(name: str) -> bool:
    """Whether a folder's name says that its pictures only describe other pictures."""
    return bool(
        re.fullmatch("(annotation|mask|segmentation|label|trimap|thumbnail)s", name.lower())
    )


def is_storage_name(name: str) -> bool:
    """Whether a folder is named for where pictures are kept. `cat_images` might be a class."""
    kept = r"(jpeg)?(images?|imgs?|jpg)|(.*[\W_])?(images|imgs|part)[\W_]?\d+"
    return bool(re.fullmatch(kept, name.lower()))
