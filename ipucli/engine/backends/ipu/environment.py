"""What the SDK reads from the environment. It does so once, so this comes before any import."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Mapping, Sequence

from ipucli.config.options import Config
from ipucli.planning.plan import Plan
from ipucli.planning.sdk import planned_flags
from ipucli.storage.atomic import writing
from ipucli.storage.cache import cache_folder

FLAGS_VARIABLE = "TF_POPLAR_FLAGS"
_CACHE_FLAG = re.compile(r"""--executable_cache_path=(?:"([^"]*)"|'([^']*)'|(\S*))""")
_SYNTHETIC_FLAG = re.compile(
    r"--use_synthetic_data(?!=(?i:false|0))\S*|--synthetic_data_categories=(?!seed(\s|$))\S+"
)


def executable_cache(environment: Mapping[str, str]) -> Path:
    """Always on, since configuring the device for validation drops what was compiled."""
    if given := _CACHE_FLAG.search(environment.get(FLAGS_VARIABLE, "")):
        return Path("".join(given.groups("")))
    if from_poprun := environment.get("POPDIST_EXECUTABLE_CACHE_PATH"):
        return Path(from_poprun)
    return cache_folder("executables")


def synthetic_flag(environment: Mapping[str, str]) -> str | None:
    """The user's own flag, if any, that makes the device invent its data."""
    found = _SYNTHETIC_FLAG.search(environment.get(FLAGS_VARIABLE, ""))
    return found[0] if found else None


def poplar_flags(planned: Sequence[str], environment: Mapping[str, str]) -> str:
    """The user's flags, and after them those of ours that the user has not set."""
    given = environment.get(FLAGS_VARIABLE, "")
    # Poplar's own progress bar would fight with ours for the terminal.
    cache = f'--executable_cache_path="{executable_cache(environment)}"'
    if synthetic_flag(environment):  # The SDK aborts if it is told in both of its ways.
        planned = [flag for flag in planned if flag != "--use_synthetic_data"]
    ours = (*planned, cache, "--show_progress_bar=false")
    return " ".join([given, *(f for f in ours if f.partition("=")[0] not in given)]).strip()


def enter_sdk(plan: Plan) -> None:
    cache = executable_cache(os.environ)
    with writing(cache):
        cache.mkdir(parents=True, exist_ok=True)
    set_poplar_flags(plan.config)


def set_poplar_flags(config: Config) -> None:
    os.environ[FLAGS_VARIABLE] = poplar_flags(planned_flags(config), os.environ)
    # The SDK reports a failed device through the warnings of TensorFlow's log.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
