"""Runs `ipucli` as a user would. The result's `records` are its lines of JSON."""

import contextlib
import gc
import json
import os
import subprocess
import sys
import tempfile
from unittest import mock

import pytest
from ipucli.commands import main
from ipucli.commands.render import console, findings

from ipucli.config import catalogue
from ipucli.config.catalogue import BUILT_IN
from tests.helpers import IPUCLI


def in_this_process(*arguments, status=0, env=None):
    words = [*map(str, arguments)]
    with _as_a_new_process(words, env), _captured(1) as stdout, _captured(2) as stderr:
        with pytest.raises(SystemExit) as ended:
            main.main()
        sys.stdout.flush()
        sys.stderr.flush()
        done = subprocess.CompletedProcess(words, ended.value.code or 0, stdout(), stderr())
    return _checked(done, words, status)


def in_a_new_process(*arguments, status=0, env=None):
    words = [*map(str, arguments)]
    environment = {**os.environ, "COLUMNS": "80", **(env or {})}
    done = subprocess.run([*IPUCLI, *words], capture_output=True, text=True, env=environment)
    return _checked(done, words, status)


def _checked(done, words, status):
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), done.stdout + done.stderr
    if "json" in words:
        done.records = [json.loads(line) for line in done.stdout.splitlines()]
    return done


@contextlib.contextmanager
def _as_a_new_process(words, env):
    """Hide what earlier commands and tests left in this process, and undo what this one leaves."""
    findings._lines.cache_clear()
    for terminal in (console.out, console.err):
        for learned in ("is_terminal", "has_colour", "width"):
            vars(terminal).pop(learned, None)
    with mock.patch.dict(os.environ, {"COLUMNS": "80", **(env or {})}), mock.patch.multiple(
        sys, argv=["ipucli", *words], stdout=sys.stdout, stderr=sys.stderr
    ), mock.patch.object(gc, "freeze"), without_plugins():
        yield


@contextlib.contextmanager
def without_plugins():
    with mock.patch.dict(catalogue.CATALOGUE.models, BUILT_IN.models, clear=True), mock.patch.dict(
        catalogue.CATALOGUE.schedules, BUILT_IN.schedules, clear=True
    ), mock.patch.object(catalogue, "_loaded", set()):
        yield


@contextlib.contextmanager
def _captured(descriptor):
    """Gives a function that returns all that was written to the descriptor, even by C++."""
    real = os.dup(descriptor)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:

        def text():
            file.seek(0)
            return file.read()

        os.dup2(file.fileno(), descriptor)
        try:
            yield text
        finally:
            os.dup2(real, descriptor)
            os.close(real)
