"""A Slurm batch script that saves before its time is up, and goes on in the next slot."""

from __future__ import annotations

import re
import shlex
import textwrap

from ipucli.cluster.launch import count_hosts, poprun_flags, with_poprun_flags
from ipucli.core.words import count
from ipucli.planning.launch_line import LaunchLine
from ipucli.planning.plan import Plan

_NOTICE_SECONDS = 600
_CACHE = '"${XDG_CACHE_HOME:-$HOME/.cache}/ipucli/executables"'
_SCRIPT = """\
#!/usr/bin/env bash
#SBATCH --job-name={name}
#SBATCH --nodes={nodes}
#SBATCH --ntasks{tasks}
#SBATCH --signal=B:USR1@{notice}
#SBATCH --requeue
#SBATCH --open-mode=append
# Add what your site needs: the partition, the time, the devices, and the environment.
#
{chances}

{command} &
launcher=$!

# Slurm signals only this script. mpirun passes SIGUSR1 on to its processes, and under poprun it
# is the launcher's child.
out_of_time=
save_and_stop() {{
  out_of_time=yes
  pkill -USR1 -P "$launcher" -x 'mpirun|orterun|prterun' || kill -USR1 "$launcher"
}}
trap save_and_stop USR1

# A signal ends `wait` early, so wait again for the real status.
wait "$launcher"
status=$?
if [ -n "$out_of_time" ]; then
  wait "$launcher"
  status=$?
fi
# 142 is ipucli's own time-limit.
if [ "$status" = 142 ] || {{ [ -n "$out_of_time" ] && [ "$status" != 0 ]; }}; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
"""


def batch_script(name: str, plan: Plan, line: LaunchLine) -> str:
    """A requeued job keeps its number, and so finds its folder again."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.") or "ipucli"
    program, flags = "".join(line.launcher[:1]), shlex.join(line.launcher[1:])
    hosts = poprun_flags(flags).get("--host")
    # Each link domain has at least one host of its own.
    least = int(poprun_flags(flags).get("--num-ilds", 1))
    nodes, tasks, parts = count_hosts(hosts) if hosts else least, "-per-node=1", []
    if program:
        parts.append(f"{program} {with_poprun_flags(flags, {'--host': None})}")
    if program == "mpirun":
        tasks = f"={line.launcher[2]}"
    elif program:
        parts += ['--host "$SLURM_JOB_NODELIST"'] if nodes > 1 else []
        if "--executable-cache-path" not in flags:
            parts.append(f"--executable-cache-path {_CACHE}")
    parts.append(shlex.join(line.train))
    if plan.training:
        own = "" if plan.config.checkpoint_output_dir else f'"runs/{name}-$SLURM_JOB_ID"'
        parts.append(f"--checkpoint-output-dir {own} --resume" if own else "--resume")
    return _SCRIPT.format(
        name=name,
        nodes=nodes,
        tasks=tasks,
        notice=_NOTICE_SECONDS,
        chances=textwrap.fill(_chances(plan), 100, initial_indent="# ", subsequent_indent="# "),
        command=" \\\n  ".join(parts),
    )


def _chances(plan: Plan) -> str:
    if not plan.training or plan.config.backend in ("cpu", "gpu"):
        return "This run can stop within seconds of a signal."
    updates = count(plan.training.steps.updates_per_execution, "update")
    return (
        f"The run has a chance to save every {updates}. If those take more than "
        f"{_NOTICE_SECONDS} s, signal earlier, or lower max-updates-per-execution."
    )
