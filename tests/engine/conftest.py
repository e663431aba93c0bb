import importlib.util

import pytest

from tests.helpers import need


def pytest_pycollect_makemodule():
    need(importlib.util.find_spec("tensorflow"), "install the host extra")


@pytest.fixture
def without_kernels(monkeypatch):
    """As on a machine that has no C compiler."""
    from ipucli.engine.backends.host.fast import choice
    from ipucli.engine.backends.host.fast.native.library import KernelLibrary

    monkeypatch.setattr(choice, "load_library", lambda: KernelLibrary(None, "no compiler"))
