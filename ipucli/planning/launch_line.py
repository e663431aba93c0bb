"""The command that starts a run."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
from typing import Iterator, Mapping, NamedTuple, Sequence

from ipucli.cluster.hardware import MOST_IPUS_IN_DOMAIN
from ipucli.cluster.launch import count_hosts, poprun_flags, with_poprun_flags
from ipucli.cluster.shell import expanding_word, variables_in
from ipucli.config.flags import QUOTED_NULL
from ipucli.config.layer import ConfigLayer, Merged
from ipucli.config.options import EITHER_OR, OPTIONS, Config
from ipucli.config.resolve import Resolved
from ipucli.core.kinds import Boolean, ListOf, PathText, Raw
from ipucli.core.urls import without_secrets
from ipucli.planning.ipu_speed import Rate, Workload, predicted_rate
from ipucli.planning.pipeline import power_of_two_from
from ipucli.planning.plan import Plan

# Graphcore's own launch lines feed this many IPUs from each process.
_IPUS_PER_INSTANCE = 2
# One process of Graphcore's application fed about this many at one site, and 4,500 at another.
MOST_IMAGES_PER_PROCESS = 2000
# What ipucli, the SDK and the stores read. A launcher gives other hosts none of these by itself.
RUN_VARIABLES = (
    "^(TF_POPLAR_FLAGS|POPLAR_ENGINE_OPTIONS|OPAL_PREFIX|CPATH|XDG_(CACHE_HOME|DATA_DIRS)"
    "|(IPUCLI|HF|WANDB|AWS|FSSPEC)_[A-Z0-9_]+)$"
)
_SET_BY_THE_SDK = ("OPAL_PREFIX", "CPATH")


class LaunchLine(NamedTuple):
    """`start` is the launcher with the job's own arguments, and is empty for one process.

    If the job `spans_hosts`, the others must be given the `variables` that its paths use.
    """

    start: list[str]
    train: list[str]
    variables: Sequence[str] = ()
    spans_hosts: bool = False

    @property
    def launcher(self) -> list[str]:
        """Variables go by name, so no value is printed."""
        if not self.spans_hosts:
            return self.start
        is_poprun = self.start[0] == "poprun"
        always = _SET_BY_THE_SDK if is_poprun else ("PATH",)
        names = [*always, *sorted(name for name in os.environ if re.match(RUN_VARIABLES, name))]
        flags = [w for name in dict.fromkeys([*self.variables, *names]) for w in ("-x", name)]
        return [*self.start, *flags] if not is_poprun else with_mpi_arguments(self.start, flags)

    @property
    def words(self) -> list[str]:
        return [*self.launcher, *self.train]

    @property
    def shell_words(self) -> list[str]:
        """`train` expands the variables in its own paths."""
        return [*map(expanding_word, self.launcher), *map(shlex.quote, self.train)]


def with_mpi_arguments(poprun: Sequence[str], more: Sequence[str]) -> list[str]:
    """poprun takes one string of arguments for each instance, so ours join the user's."""
    given = shlex.join(poprun[1:])
    joined = " ".join([poprun_flags(given).get("--mpi-local-args", ""), *more]).strip()
    others = shlex.split(with_poprun_flags(given, {"--mpi-local-args": None}))
    return ["poprun", *others, f"--mpi-local-args={joined}"]


def launch_line(
    resolved: Resolved, plan: Plan, instances: int | None = None, hosts: str | None = None
) -> LaunchLine:
    """`instances` and `hosts` are for a host back end; on IPUs they are among poprun's flags."""
    if plan.backend.launcher == "mpirun":
        # Open MPI would bind each process to one core or socket, and leave the rest idle.
        launcher = ["mpirun", "-np", str(instances), "--bind-to", "none"] if instances else []
        launcher += ["--host", hosts, "--oversubscribe"] if launcher and hosts else []
        return LaunchLine(launcher, _train(resolved), _variables(resolved), "--host" in launcher)
    replicas, ipus_per_replica = job_shape(plan)
    if replicas == 1 and not plan.launch.poprun:
        return LaunchLine([], _train(resolved))
    if not resolved.poprun_arguments:
        overrides = poprun_overrides(resolved, replicas, ipus_per_replica, Workload.of(plan))
        resolved = resolved.amended(overrides)
    launcher = ["poprun", *shlex.split(resolved.poprun_arguments or "")]
    if plan.config.compile_only and not any(w.startswith("--offline-mode") for w in launcher):
        launcher.append("--offline-mode=on")  # Otherwise poprun asks for a partition of IPUs.
    spans_hosts = bool({"--host", "--host-file"} & {*poprun_flags(shlex.join(launcher))})
    return LaunchLine(launcher, _train(resolved), _variables(resolved), spans_hosts)


def _variables(resolved: Resolved) -> list[str]:
    """Those that each process will look up as it reads the config."""
    texts = Merged(resolved.layers).texts
    paths = (n for n in texts if n in OPTIONS and isinstance(OPTIONS[n].kind, PathText))
    written = [*(str(texts[name]) for name in paths), *_train(resolved)]
    written += (path for layer in resolved.layers for path in layer.extends)
    return [name for name in variables_in(written) if f"${{{name}}}" in " ".join(written)]


def job_shape(plan: Plan) -> tuple[int, int]:
    """The replicas, and the IPUs of each, that poprun must fix."""
    if plan.training or not plan.validation:
        return plan.batch.replicas, plan.ipus_per_replica
    return plan.validation.batch.replicas, plan.validation.ipus_per_replica


def instances_to_feed(rate: Rate) -> int:
    return power_of_two_from(math.ceil(rate.images_per_second / MOST_IMAGES_PER_PROCESS))


def most_instances(config: Config, replicas: int) -> int:
    """The SDK shards only within an instance, so each then needs two replicas."""
    return max(1, replicas // (1 + config.optimizer_state_sharding))


def poprun_overrides(
    resolved: Resolved,
    replicas: int,
    ipus_per_replica: int,
    workload: Workload,
    instances: int | None = None,
    hosts: str | None = None,
) -> dict[str, object]:
    """What makes a config one for poprun. Flags of the config's own poprun line are kept."""
    config, ipus, given = resolved.config, replicas * ipus_per_replica, resolved.poprun_arguments
    before = poprun_flags(given or "")
    if instances is None and before.get("--num-replicas") == str(replicas):
        instances = int(before.get("--num-instances", 1))
    trains_on_images = config.training and not config.synthetic_data and workload.batch.size
    rate = predicted_rate(workload) if trains_on_images else None
    wanted = max(ipus // _IPUS_PER_INSTANCE, instances_to_feed(rate) if rate else 1)
    fed = max(min(wanted, most_instances(config, replicas)), ipus // MOST_IPUS_IN_DOMAIN)
    flags: dict[str, object] = {
        "--num-replicas": replicas,
        "--ipus-per-replica": ipus_per_replica,
        "--num-instances": instances or fed,
    }
    if ipus > MOST_IPUS_IN_DOMAIN or "--num-ilds" in before:
        flags["--num-ilds"] = max(1, ipus // MOST_IPUS_IN_DOMAIN)
    if hosts:
        flags["--host"] = hosts
        if not instances:
            flags["--num-instances"] = max(fed, count_hosts(hosts))
    overrides: dict[str, object] = {"poprun": with_poprun_flags(given or "", flags)}
    if config.validation and ipus_per_replica > 1 and not config.pipeline_validation_model:
        overrides["pipeline-validation-model"] = True
    if config.validation_num_replicas not in (None, replicas):
        overrides["validation-num-replicas"] = None
    return overrides


def flag_words(layers: list[ConfigLayer]) -> list[str]:
    """Flags that set what these layers do."""
    values: dict[tuple[str, str | None], Raw] = {}
    for name, value, _, key, _ in (setting for layer in layers for setting in layer.settings):
        whole = values.get((name, None))
        if key is not None and isinstance(whole, dict):
            values[name, None] = {**whole, key: value}
        elif name in OPTIONS and name not in ("config", "config-path"):
            # The order of flags decides between a pair, and a whole mapping replaces its keys.
            values = {k: v for k, v in values.items() if k[0] != name or key not in (None, k[1])}
            values[name, key] = value
    words = (word for name, value in _one_of_each_pair(values) for word in _flag(name, value))
    return [*map(without_secrets, words)]


def _one_of_each_pair(values: Mapping[tuple[str, str | None], Raw]) -> Iterator[tuple[str, Raw]]:
    names = [name for name, _ in values]
    for number, ((name, key), value) in enumerate(values.items()):
        rivals = (pair[pair[0] == name] for pair in EITHER_OR if name in pair)
        if not any(rival in names[number:] and values[rival, None] for rival in rivals):
            yield name if key is None else f"{name}.{key}", value


def _flag(name: str, value: Raw) -> list[str]:
    kind = OPTIONS[name].kind if name in OPTIONS else None
    is_switch = isinstance(kind, Boolean)
    if is_switch and isinstance(value, str) and value.lower() in Boolean.WORDS:
        return [f"--{name}" if Boolean.WORDS[value.lower()] else f"--no-{name}"]
    if isinstance(kind, ListOf) and isinstance(value, str):
        value = [value]
    if isinstance(value, list) and value and all(map(_is_plain_word, value)):
        return [f"--{name}", *map(str, value)]
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        text = QUOTED_NULL if value == "null" else value
    return [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]


def _is_plain_word(item: Raw) -> bool:
    """Whether a flag would take this item of a list as it is."""
    return isinstance(item, str) and bool(re.match(r"[\w/.~$]", item)) and item != "null"


def _train(resolved: Resolved) -> list[str]:
    origin, words = resolved.origin, ["ipucli", "eval" if resolved.config.inference else "train"]
    if words[1] == "eval" and (folder := resolved.config.checkpoint_input_dir):
        words += ["--all", folder]
    if origin.line and origin.file != OPTIONS["config-path"].default:
        words += _flag("config-path", origin.file)
    if resolved.name is not None:
        words += _flag("config", resolved.name)
    return [*words, *flag_words(resolved.flags())]
