"""Against a real S3 server, on loopback."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ipucli.core.errors import CheckError, MachineError
from ipucli.runs.mirror import Mirror, local_folder
from ipucli.storage.cache import one_at_a_time
from ipucli.storage.remote import Remote, stage
from tests.checkpoints.test_checkpoints import STATE, header
from tests.helpers import FAKE_IPUCLI, run_folder_of, write_mnist

pytestmark = pytest.mark.slow


@pytest.fixture
def s3(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    system = s3fs.S3FileSystem()
    system.mkdir("bucket")
    yield system
    system.invalidate_cache()
    system.rm("bucket", recursive=True)
    server.stop()


def test_neither_a_half_made_nor_an_outdated_copy_is_used(s3):
    s3.pipe({"bucket/data/a": b"1", "bucket/data/in/b": b"2"})

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stage("s3://bucket/data", 5, interrupt)
    first = stage("s3://bucket/data", 5)
    assert (first / "in/b").read_bytes() == b"2"
    assert stage("s3://bucket/data/", 5, interrupt) == first
    s3.pipe("bucket/data/a", b"3")
    assert (stage("s3://bucket/data", 5) / "a").read_bytes() == b"3"
    s3.pipe("bucket/data/a", b"4")
    with one_at_a_time(first.parent, 1), pytest.raises(MachineError, match="another process"):
        stage("s3://bucket/data", 0.1)
    with pytest.raises(MachineError, match="nothing at"):
        stage("s3://bucket/typo", 5)


def test_a_failed_upload_is_retried_and_loses_no_local_file(s3):
    pauses, url = [], "s3://bucket/run"
    folder = run_folder_of(1, mirror=Mirror(url, Path("run"), pauses.append))
    s3.rmdir("bucket")
    for epoch in (1.0, 2.0):
        folder.save(header(epoch), STATE)
        assert "cannot write s3://bucket/run/epoch" in folder.upload().message
    assert (len(pauses), len(os.listdir("run"))) == (4, 2)
    s3.mkdir("bucket")
    assert folder.upload() is None
    assert list(Remote(url).files()) == os.listdir("run") == ["epoch_2.0.h5"]


def test_a_killed_run_resumes_on_a_new_machine(s3, cli, fake_backend):
    from tests.engine.scenarios import assert_same_run

    write_mnist("data", train=320)
    s3.put("data", "bucket/data", recursive=True)
    url, flags = "s3://bucket/run", "train --config lenet --num-epochs 12 --keep-checkpoint-max 2"
    remote = (*flags.split(), "--dataset-path", "s3://bucket/data", "--checkpoint-output-dir", url)
    with subprocess.Popen([*FAKE_IPUCLI, *remote], stdout=subprocess.PIPE, text=True) as process:
        assert any("saved" in line and "(epoch 3)" in line for line in process.stdout)
        process.kill()
    shutil.rmtree("runs")
    assert "already holds a run" in cli(*remote, status=1).stderr
    assert "Resumed" in cli("train", "--checkpoint-output-dir", url, "--resume").stdout

    cli(*flags.split(), "--dataset-path", "data", "--checkpoint-output-dir", "whole")
    assert_same_run("whole", local_folder(url))
    assert_same_run("whole", stage(url, 5))
    assert sorted(Remote(url).files()) == sorted([".token", *os.listdir("whole")])
    assert cli("eval", url, "--format", "json").records[0]["update"] == 120


def test_a_folders_marker_is_no_file(s3):
    for key, content in (("data/", b""), ("data/in/", b""), ("data/in/a", b"1")):
        s3.call_s3("put_object", Bucket="bucket", Key=key, Body=content)
    assert (stage("s3://bucket/data", 5) / "in/a").read_bytes() == b"1"


def test_an_upload_that_was_cut_off_does_not_count():
    for folder, content in (("here", b"whole"), ("there", b"wh")):
        Path(folder).mkdir()
        Path(folder, "a.h5").write_bytes(content)
    assert not Mirror(Path("there").absolute().as_uri(), Path("here")).has(Path("here/a.h5"))


def test_a_folder_left_from_another_run_never_overwrites_the_one_at_its_url(s3):
    url = "s3://bucket/run"
    for folder in (Path("old"), Path("new")):
        folder.mkdir()
        (mirror := Mirror(url, folder)).claim()
        assert mirror.send([folder / ".token"]) is None
        if folder.name == "old":
            s3.rm("bucket/run/.token")
    Mirror(url, Path("new"))
    with pytest.raises(CheckError, match="old is left from another run"):
        Mirror(url, Path("old"))


def test_a_file_that_has_not_changed_is_fetched_once(s3, monkeypatch):
    fetched, download = [], Remote.download
    monkeypatch.setattr(
        Remote, "download", lambda *given: fetched.append(given[1]) or download(*given)
    )
    for name in "abc":
        s3.pipe(f"bucket/run/{name}.h5", name.encode())
        copy = stage("s3://bucket/run", 5)
    assert fetched == sorted(os.listdir(copy)) == ["a.h5", "b.h5", "c.h5"]
    assert stage("s3://bucket/run/b.h5", 5).read_bytes() == b"b"
