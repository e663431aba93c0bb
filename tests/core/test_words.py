import pytest

from ipucli.core.text import rounded_epoch


@pytest.mark.parametrize(
    ("epoch", "text"), [(5.0, "5"), (226 / 44, "5.14"), (4.999, "5.00"), (1 / 156, "0.0064")]
)
def test_an_epoch_is_short_and_looks_whole_only_if_it_is(epoch, text):
    assert rounded_epoch(epoch) == text
