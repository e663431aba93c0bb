import importlib.util

from tests.helpers import need


def pytest_pycollect_makemodule():
    need(importlib.util.find_spec("tensorflow"), "install the host extra")
