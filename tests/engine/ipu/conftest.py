import pytest

from tests.helpers import on_sdk_stack
from tests.sdk_double.installation import write_sdk


def pytest_pycollect_makemodule(module_path, parent):
    if not on_sdk_stack():
        return _NeedsSdkStack.from_parent(parent, path=module_path)
    from tests.sdk_double.modules import install

    return install()


class _NeedsSdkStack(pytest.Module):
    def collect(self):
        pytest.skip("the SDK's double needs Python 3.8 and TensorFlow 2.6")


@pytest.fixture(autouse=True)
def device(empty_folder, monkeypatch, tmp_path_factory):
    """The SDK is installed and enabled, for this process and for those that it starts."""
    from tests.sdk_double.device import DEVICE

    folder = tmp_path_factory.mktemp("sdk")
    for name, value in {**write_sdk(folder), "TF_POPLAR_FLAGS": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(folder)
    DEVICE.reset()
    return DEVICE
