"""`ipucli cache`"""

from enum import Enum

import typer

from ipucli.core.errors import UsageError
from ipucli.core.text import disk_text

from .render.console import out
from .shared import FORMAT, Format, print_json


class CacheAction(str, Enum):
    SHOW = "show"
    CLEAN = "clean"


def cache(
    action: CacheAction = typer.Argument(CacheAction.SHOW, help="What to do."),
    everything: bool = typer.Option(
        False, "--all", help="Also clean data and IPU programs, which a running job may need."
    ),
    output_format: Format = FORMAT,
) -> None:
    """Show or clean what ipucli keeps to save time.

    \b
    Examples:
      ipucli cache
      ipucli cache clean

    IPUCLI_CACHE_GB sets the size limit. Past it, what was used longest ago is deleted.
    """
    from ipucli.storage.cache import KINDS, cache_folder, clean, size_limit, size_of

    if everything and action is CacheAction.SHOW:
        raise UsageError("--all is for cleaning", "write `ipucli cache clean --all`")
    limit, before = size_limit(), {name: size_of(name) for name in KINDS}
    for name, kind in KINDS.items():
        if action is CacheAction.CLEAN and (kind.limited or everything):
            clean(name)
    sizes = {name: size_of(name) for name in KINDS} if action is CacheAction.CLEAN else before
    freed = sum(before.values()) - sum(sizes.values())
    if output_format is Format.JSON:
        place = {"folder": str(cache_folder()), "limit_bytes": limit}
        print_json({**place, "bytes": sizes, "freed_bytes": freed})
        return
    rows = [
        [kind.holds, disk_text(size), "yes" if kind.limited else "no"]
        for kind, size in zip(KINDS.values(), map(sizes.get, KINDS))
        if size
    ]
    if rows:
        out.table(["Holds", "Size", "Counts towards the limit"], rows, right=[1])
        out.say()
    used = disk_text(sum(sizes[name] for name in KINDS if KINDS[name].limited))
    out.hang("Folder      ", "bold", str(cache_folder()))
    out.hang("Limit       ", "bold", f"{used} used of {disk_text(limit)}")
    if action is CacheAction.CLEAN:
        rest = "; --all cleans the rest" if any(sizes.values()) else ""
        out.hang("Freed       ", "bold", disk_text(freed) + rest)
