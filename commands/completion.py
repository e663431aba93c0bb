"""`ipucli completion`"""

import contextlib
import os
import shlex
from enum import Enum
from pathlib import Path
from typing import Iterator, List, Optional

import typer

from ipucli.config.catalogue import CATALOGUE
from ipucli.config.files import SUFFIXES, ConfigFile, UnusableError, preset_paths
from ipucli.config.flags import parse_flags
from ipucli.config.ipu_options import ATTRIBUTES
from ipucli.config.options import OPTIONS
from ipucli.config.resolve import Resolver
from ipucli.config.typed import can_vary
from ipucli.core.errors import COMMAND_LINE, IpucliError, UsageError
from ipucli.models.builder import NORMS
from ipucli.models.pretrained.known import KNOWN
from ipucli.planning.draft import Draft, UndecidableError
from ipucli.schedules.curve import WARMUP
from ipucli.storage.atomic import write_output, writing

from .render.console import out


class Shell(str, Enum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(
    shell: Optional[Shell] = typer.Argument(None, help="If not given, the one that SHELL names."),
    install: bool = typer.Option(False, "--install", help="Write it where the shell looks."),
    wanted: Optional[str] = typer.Option(None, "--list", hidden=True),
    line: str = typer.Option("", hidden=True),
) -> None:
    """Print or install a shell's completion script.

    \b
    Examples:
      ipucli completion --install
      eval "$(ipucli completion bash)"
    """
    if wanted:  # The scripts ask for what only a config can say.
        print("\n".join(name for name in _names(wanted, line) if name.isprintable()))
        return
    from .shells.scripts import script

    name = shell.value if shell else Path(os.environ.get("SHELL", "")).name
    if name not in (each.value for each in Shell):
        raise UsageError("SHELL names none of bash, zsh and fish", "write ipucli completion bash")
    if install:
        _install(name, script(name))
    else:
        print(script(name), end="")


def _install(shell: str, text: str) -> None:
    def folder(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or Path.home() / default)

    path = {
        "bash": folder("XDG_DATA_HOME", ".local/share") / "bash-completion/completions/ipucli",
        "zsh": folder("ZDOTDIR", "") / ".zfunc/_ipucli",
        "fish": folder("XDG_CONFIG_HOME", ".config") / "fish/completions/ipucli.fish",
    }[shell]
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_output(path, text.encode())
    out.say(f"Wrote {path}, which a new shell will use.")
    if shell == "bash":
        out.say("Without the bash-completion package, add this line to ~/.bashrc:")
        out.say((f"  source {shlex.quote(str(path))}", "bold"))
    elif shell == "zsh":
        out.say("If that folder is not in fpath, add this line to .zshrc:")
        line = f"  fpath+={shlex.quote(str(path.parent))}; autoload -Uz compinit; compinit"
        out.say((line, "bold"))


def _names(wanted: str, line: str) -> List[str]:
    try:
        words = shlex.split(line)
    except ValueError:  # A quote is still open.
        words = line.split()
    flags = parse_flags(words)[0]
    if wanted == "models":
        return [*KNOWN]
    if wanted == "revisions":
        from ipucli.config.revision import revision_names

        return revision_names()
    flags.unreadable -= {"config", "pipeline-splits", "freeze"}  # It is the one being typed.
    # Pressing Tab must not run anybody's code.
    flags.settings = [setting for setting in flags.settings if setting.name != "plugin"]
    resolver = Resolver(flags)
    if wanted == "keys":
        return _mapping_keys(resolver)
    if wanted == "layers":
        last_flag = next((word for word in reversed(words) if word.startswith("--")), "")
        resolved, names = resolver.one(), ["none", "backbone"] * last_flag.startswith("--freeze")
        with contextlib.suppress(UndecidableError, IpucliError):
            names += (layer.name for layer in Draft.previewing(resolved).whole_graph.layers)
        return names
    entries: List[str] = []
    with contextlib.suppress(UnusableError):
        file = resolver.file()
        entries = [*file.entries] if file and not file.is_one_config else []
    names_a_file = any(setting.name == "config-path" for setting in flags.settings)
    presets = () if names_a_file else preset_paths()
    return [*dict.fromkeys([*entries, *presets, *_entries_by_file(words)])]


def _entries_by_file(words: List[str]) -> Iterator[str]:
    """FILE.yml:NAME for each entry of a file that stands before a colon on the line."""
    for file in (word.rpartition("=")[2].rpartition(":")[0] for word in words):
        if file.lower().endswith(SUFFIXES):
            with contextlib.suppress(UnusableError):
                read = ConfigFile.read(Path(file).expanduser(), COMMAND_LINE)
                yield from (f"{file}:{name}" for name in read.entries if not read.is_one_config)


def _mapping_keys(resolver: Resolver) -> List[str]:
    """Flags such as --lr-schedule-params.lr, for the schedule and the optimizer in use."""
    resolved = resolver.one()
    config = resolved.config
    signatures = {
        "lr-schedule-params": CATALOGUE.schedules[config.lr_schedule].signature,
        "optimizer-params": CATALOGUE.optimizers[config.optimizer].signature,
        "lr-warmup-params": WARMUP,
        "norm-layer": NORMS[config.norm_layer["name"]],
    }
    keys = [f"{name}.{key}" for name, each in signatures.items() for key in each.parameters]
    keys += ["norm-layer.name"]
    keys += (
        f"{name}.{key}" for name in ("ipu-options", "validation-ipu-options") for key in ATTRIBUTES
    )
    axes = (*(name for name in OPTIONS if can_vary(name)), *keys)
    return [f"--{key}" for key in (*keys, *(f"matrix.{name}" for name in axes))]
