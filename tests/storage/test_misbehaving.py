"""Web servers on loopback that refuse, stall, or say little about their files."""

import os
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from ipucli.core import deadlines
from ipucli.core.errors import MachineError
from ipucli.runs.mirror import local_folder
from ipucli.storage import remote
from ipucli.storage.remote import stage
from tests.helpers import FAKE_IPUCLI, last_checkpoint

pytestmark = pytest.mark.slow


class Handler(SimpleHTTPRequestHandler):
    """It serves `site`. To an S3 client it is an empty bucket whose uploads never end."""

    def do_GET(self):
        if "stalls" in self.path:
            self.server.ended.wait()
        elif "forbidden" in self.path:
            self.send_error(403)
        elif "list-type" in self.path:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>")
        else:
            super().do_GET()

    def do_PUT(self):
        self.server.is_uploading.set()
        self.server.ended.wait()

    def send_header(self, keyword, value):
        if keyword != "Last-Modified" or "undated" not in self.path:
            super().send_header(keyword, value)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    handler = partial(Handler, directory=str(Path("site").absolute()))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.ended, server.is_uploading = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


def test_names_arrive_as_they_are_on_the_server(server, write):
    names = ["a b/é #1 & 100%.png", "a b/x%20y.png", "c/what?.png"]
    for name in names:
        write(name, f"site/data/{name}")
    copy = stage(f"{server.url}/data", 5)
    assert {str(p.relative_to(copy)): p.read_text() for p in copy.rglob("*.png")} == dict(
        zip(names, names)
    )


@pytest.mark.parametrize("name", ["dated.h5", "undated.h5"])
def test_one_file_is_copied_again_once_it_changes(server, write, name):
    for time, text in enumerate(["a" * 9_000_000, "b" * 9_000_000]):
        write(text, f"site/{name}")
        os.utime(f"site/{name}", (time + 1, time + 1))
        copy = stage(f"{server.url}/{name}", 5)
        assert (copy.name, copy.read_text() == text) == (name, True)
    with pytest.raises(MachineError, match="nothing at"):
        stage(f"{server.url}/typo.h5", 5)


@pytest.mark.parametrize(("folder", "cause"), [("forbidden", "403"), ("stalls", "no answer")])
def test_a_part_never_passes_for_the_whole(server, write, monkeypatch, folder, cause):
    monkeypatch.setattr(remote, "SILENT_SECONDS", 1)
    write("", "site/data/train/cat/1.png")
    write("", f"site/data/train/{folder}/1.png")
    with pytest.raises(MachineError, match=f"cannot list .*/data/train/{folder}: {cause}"):
        stage(f"{server.url}/data", 5)


def test_a_call_that_makes_progress_is_waited_for():
    def slow(progressed):
        for _ in range(12):
            threading.Event().wait(0.05)
            progressed()
        return "done"

    assert deadlines.within(0.4, slow) == "done"


def test_a_job_that_is_stopped_during_a_stalled_upload_saves_and_leaves(server):
    variables = {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    url = "s3://bucket/run"
    command = [*FAKE_IPUCLI, "train", "--config", "demo", "--checkpoint-output-dir", url]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, **pipes) as process:
        assert server.is_uploading.wait(60), process.stderr.read()
        process.send_signal(signal.SIGTERM)
        assert "no answer for" in " ".join(process.communicate(timeout=60)[1].split())
    assert process.returncode == 128 + signal.SIGTERM
    assert last_checkpoint(local_folder(url)).update >= 440


@pytest.mark.parametrize(("url", "fix"), [("gs://b/x", "gcsfs"), ("s3://b/x", "[remote]")])
def test_a_missing_package_is_named(monkeypatch, url, fix):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(MachineError) as refusal:
        remote.Remote(url)
    assert fix in refusal.value.hint
