import errno
import fcntl
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipucli.storage import cache


def files():
    return sorted(path for path in cache.cache_folder().rglob("[!.]*") if path.is_file())


def test_an_entry_is_made_once():
    made = [cache.cached("indexes", "key", lambda n=n: bytes([n])) for n in (1, 2)]
    assert made == [b"\1", b"\1"]


@given(st.integers(0, 40), st.binary(max_size=9), st.booleans())
def test_damage_anywhere_is_never_read(place, junk, is_cut):
    cache.clean("features")
    values = {"a": b"first", "b": b"", "c": b"th\nird"}
    with cache.Shelf("features", "shelf") as shelf:
        for item in values.items():
            shelf.add(*item)
    cache.cached("features", "one", lambda: b"whole")
    for path in files():
        content = path.read_bytes()
        path.write_bytes(content[:place] + junk + content[place + len(junk) :] * (not is_cut))
    assert shelf.find(values) in (values, {})
    assert cache.cached("features", "one", lambda: b"whole") == b"whole"


def test_a_shelf_keeps_what_it_had_when_it_was_interrupted():
    def interrupted():
        with cache.Shelf("features", "shelf") as shelf:
            shelf.add("a", b"1")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert cache.Shelf("features", "shelf").find("ab") == {"a": b"1"}


def test_past_the_limit_what_was_used_longest_ago_goes_and_data_stays(monkeypatch, write):
    monkeypatch.setenv("IPUCLI_CACHE_GB", "3.5e-6")
    monkeypatch.setattr(cache, "_unchecked_room", 0)
    write("x" * 9000, data := cache.cache_folder("datasets") / "mnist")
    for number, key in enumerate("abc"):
        os.utime(cache.cached_file("indexes", key, lambda: bytes(1000), "x"), (number, number))
    monkeypatch.setattr(cache, "_handed_out", set())  # As in a later process.
    cache.cached("indexes", "a", bytes)
    cache.cached("kernels", "d", lambda: bytes(1000))
    assert [path.parent.name for path in files() if path != data] == ["a", "c", "d"]
    assert data.exists()


def test_a_file_that_a_process_is_about_to_read_outlives_the_limit(monkeypatch):
    monkeypatch.setenv("IPUCLI_CACHE_GB", "0")
    monkeypatch.setattr(cache, "_unchecked_room", 0)
    model = cache.cached_file("published", "a", lambda: b"weights", "model.h5")
    cache.cached("examined", "b", lambda: b"facts")
    assert model.read_bytes() == b"weights"


def test_a_cache_that_cannot_be_written_only_costs_time(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("file").absolute()))
    assert cache.cached_file("kernels", "key", lambda: b"made", "a.so").read_bytes() == b"made"


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_with_no_locks_does_not_stop_the_work(monkeypatch, number):
    def flock(*_):
        raise OSError(number, "refused")

    monkeypatch.setattr(fcntl, "flock", flock)
    with cache.one_at_a_time(Path("shared"), 1):
        assert Path("shared").is_dir()


def test_the_command_shows_and_cleans(cli, write):
    cache.cached("features", "key", lambda: bytes(5000))
    write("x" * 70, cache.cache_folder("staged") / "copy")
    assert "5 kB used of 10 GB" in cli("cache").stdout
    (cleaned,) = cli("cache", "clean", "--format", "json").records
    assert (cleaned["freed_bytes"], cleaned["bytes"]["staged"]) == (5000, 70)
    cli("cache", "clean", "--all")
    assert files() == []
    assert "IPUCLI_CACHE_GB" in cli("cache", env={"IPUCLI_CACHE_GB": "lots"}, status=2).stderr
