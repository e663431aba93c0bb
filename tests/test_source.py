"""What holds for the whole source."""

import collections
import re

from tests.helpers import REPOSITORY


def test_no_two_classes_share_a_name():
    paths = [*REPOSITORY.glob("ipucli/**/*.py"), *REPOSITORY.glob("commands/**/*.py")]
    names = (
        name for path in paths for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text())
    )
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []
