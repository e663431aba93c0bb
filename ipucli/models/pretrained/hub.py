"""Downloads a model's configs and safetensors from the Hugging Face Hub, and nothing else."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator

from ipucli.core.errors import CheckError, IpucliError, MachineError, ModelError, need_extra
from ipucli.core.text import did_you_mean
from ipucli.models.pretrained import files
from ipucli.models.pretrained.files import HubName
from ipucli.models.pretrained.known import KNOWN
from ipucli.models.pretrained.published import read_published
from ipucli.storage.cache import OnProgress, silently

_CONVERT = "ipucli never unpickles; load it with its own library, and save it as safetensors"


def fetch(name: str, revision: str | None = None, progress: OnProgress = silently) -> Path:
    """The model's whole folder. Of the processes that share a cache, one downloads each file."""
    if folder := whole_folder(name, revision):
        return folder
    if not (hub := files.hub_name(name)):
        raise incomplete_folder(name)
    return _download(name, hub._replace(revision=revision or hub.revision), progress)


def whole_folder(name: str, revision: str | None = None) -> Path | None:
    folder = files.model_folder(name, revision)
    if not (folder and all(map(Path.is_file, files.weight_files(folder)))):
        return None
    # transformers caches a model without its processor, whose means the defaults may not be.
    hub = files.hub_name(name)
    if hub and hub.repository not in KNOWN and not _has_asked_for_processor(hub, folder):
        return folder if "architecture" in files.read_json(folder / files.CONFIG) else None
    return folder


def _has_asked_for_processor(hub: HubName, snapshot: Path) -> bool:
    from huggingface_hub import try_to_load_from_cache

    known = try_to_load_from_cache(hub.repository, files.PROCESSOR, revision=snapshot.name)
    return known is not None or _no_processor_note(snapshot).exists()


def _no_processor_note(snapshot: Path) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "ipucli", "no-processor", snapshot.name)


def incomplete_folder(name: str) -> IpucliError:
    if not (folder := files.model_folder(name)):
        hint = did_you_mean(name, KNOWN, least=0.5) or "name a folder, or a Hub model as OWNER/NAME"
        return MachineError(f"pretrained: there is no {Path(name, files.CONFIG)}", hint)
    if any(path.suffix in (".bin", ".pt", ".pth") for path in folder.iterdir()):
        return ModelError(f"{name} has only pickled weights", _CONVERT)
    missing = next(path for path in files.weight_files(folder) if not path.is_file())
    return MachineError(f"pretrained: there is no {missing}", "copy it there")


def fetch_config(name: str) -> Path:
    """A folder that has the model's config, and perhaps nothing else."""
    if folder := files.model_folder(name):
        return folder
    with _explaining(hub := HubName(name, "main")), _progress_bars(shown=False):
        return _file(hub, files.CONFIG).parent


def _download(name: str, hub: HubName, progress: OnProgress) -> Path:
    """The configs come first, so that a model which cannot be used costs no time."""
    with _explaining(hub):
        with _progress_bars(shown=False):
            folder = _file(hub, files.CONFIG).parent
            hub = hub._replace(revision=folder.name)  # The branch may move in the meantime.
            if not _if_there(hub, files.PROCESSOR):  # Behind a mirror, the library notes nothing.
                _no_processor_note(folder).mkdir(parents=True, exist_ok=True)
        read_published(name, folder.name, files.joined_configs(folder))
        with _progress_bars(shown=progress is not silently):
            if not (_if_there(hub, files.WEIGHTS) or _if_there(hub, files.INDEX)):
                raise ModelError(
                    f"{name} has no safetensors, only pickled weights or none", _CONVERT
                )
            for shard in files.weight_files(folder):
                _file(hub, shard.name)
    return folder


def _file(hub: HubName, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    where = {"endpoint": os.environ.get("HF_ENDPOINT")}
    return Path(hf_hub_download(hub.repository, name, revision=hub.revision, **where))


def _if_there(hub: HubName, name: str) -> bool:
    from huggingface_hub import errors

    try:
        _file(hub, name)
    except (errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        # A mirror's 404 may not say what is missing, and the library then blames the network.
        response = getattr(error.__cause__ or error, "response", None)
        if getattr(response, "status_code", None) == 404:
            return False
        raise
    return True


@contextlib.contextmanager
def _progress_bars(*, shown: bool) -> Iterator[None]:
    """The library draws its own. It has only a switch for the whole process."""
    from huggingface_hub import constants, utils

    if (
        shown
        or constants.HF_HUB_DISABLE_PROGRESS_BARS is not None
        or utils.are_progress_bars_disabled()
    ):
        yield
        return
    utils.disable_progress_bars()
    try:
        yield
    finally:
        utils.enable_progress_bars()


@contextlib.contextmanager
def _explaining(hub: HubName) -> Iterator[None]:
    name = hub.repository
    need_extra("pretrained", "huggingface_hub", f"downloading {name} needs huggingface_hub")
    from huggingface_hub import errors, logging

    logging.set_verbosity_error()  # It warns of each new try.
    try:
        yield
    except IpucliError:
        raise
    except errors.GatedRepoError:
        hint = "accept its terms on its page of the Hub, and set HF_TOKEN to your token"
        raise MachineError(f"{name} is gated, and this account has no access", hint) from None
    except errors.RepositoryNotFoundError:
        hint = did_you_mean(name, KNOWN, least=0.85) or "if it is private, set HF_TOKEN"
        raise CheckError(f"{name} is no folder, and no model on the Hub", hint) from None
    except errors.RevisionNotFoundError:
        raise CheckError(f"{name} has no revision {hub.revision}", "check what follows @") from None
    except Exception as error:  # Which errors the network gives depends on the library's release.
        hint = (
            "check the name and try again; on a machine with no network, first run "
            f"`ipucli validate --pretrained {name} --download` on one that shares its HF_HOME"
        )
        cause = _first_line(error.__cause__ or error)
        # Some releases close their own client when they cannot connect, and then use it again.
        cause = "the Hub cannot be reached" if "client has been closed" in cause else cause
        raise MachineError(f"cannot download {name}: {cause}", hint) from None


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
