"""What `ckpt` prints."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from ipucli.config.writer import value_text
from ipucli.core.text import count, listing, rounded_epoch
from ipucli.planning.memory import size_text

from .console import err, out

if TYPE_CHECKING:
    from ipucli.runs.inspection import (
        ComparisonRecord,
        DescriptionRecord,
        TensorDifference,
        VerificationRecord,
    )
    from ipucli.runs.retention import Pruning, ScoredCheckpoint

_MAIN_OPTIONS = (
    "model_name",
    "dataset",
    "global_batch_size",
    "optimizer",
    "lr_schedule",
    "precision",
)


def show_list(
    checkpoints: Sequence[ScoredCheckpoint], *, is_whole_run: bool, with_paths: bool
) -> None:
    from ipucli.runs.retention import best_of

    best = best_of(checkpoints)
    latest = next((each for each in reversed(checkpoints) if not each.file.fault), None)
    rows, by_loss = [], checkpoints[0].config.best_metric == "loss"
    for each in checkpoints:
        file, score, _ = each
        marks = ["best"] * (each is best) + ["latest"] * (each is latest) if is_whole_run else []
        numbers = [_update(file.update), _epoch(file.epoch)]
        figures = [f"{score.headline:.2%}" if score else "-", size_text(file.size)]
        if by_loss:
            figures.insert(1, f"{score.loss:.4g}" if score else "-")
        remark = "unreadable" if file.fault else ", ".join(marks)
        # The update and the epoch do not tell a renamed copy from its original.
        name = "" if file.is_as_written else file.path.name
        rows.append([*numbers, *figures, remark, str(file.path) if with_paths else name])
    files = "File" if any(row[-1] for row in rows) else ""
    accuracy = "Test accuracy" if best and best.score and best.score.is_test else "Accuracy"
    accuracy = "Mean AP" if checkpoints[0].config.multi_label else accuracy
    heading = ["Update", "Epoch", accuracy, *["Loss"] * by_loss, "Size"]
    out.table([*heading, "", files], rows, right=range(len(heading)))
    if not with_paths:
        out.say(("--paths adds each file's path.", "dim"))


def show_one(record: DescriptionRecord) -> None:
    score = "none yet" if record["accuracy"] is None else f"{record['accuracy']:.2%}"
    precision = record["mean_average_precision"]
    rows = {
        "File": f"{record['path']}, {size_text(record['bytes'])}",
        "Progress": f"update {_update(record['update'])}, epoch {_epoch(record['epoch'])}",
        "Accuracy": score,
        **({} if precision is None else {"Mean AP": f"{precision:.2%}"}),
        "Config": "none: this is a plain weights file",
        "Optimizer": f"keeps {listing(slots)}"
        if (slots := record["optimizer_state"])
        else "no state",
        "Weights": f"{record['parameters']:,} in {count(len(record['tensors']), 'tensor')}",
    }
    if config := record["config"]:
        if config.get("pretrained"):
            config = {**config, "model_name": config["pretrained"]}
            rows["Pretrained"] = (
                f"{config['pretrained']}, revision {record['revision'] or 'unknown'}"
            )
        names = _MAIN_OPTIONS[:2] if record["solved"] else (*_MAIN_OPTIONS, "seed")
        if record["solved"]:
            rows["Optimizer"] = "none: the classifier was solved"
        main = (f"{name.replace('_', '-')} {config.get(name)}" for name in names)
        rows["Config"] = f"{', '.join(main)}; --format json has the rest"
    for title, text in rows.items():
        out.hang(title.ljust(12), "bold", text)
    out.say()
    tensors = [[each["name"], _shape(each["shape"]), each["dtype"]] for each in record["tensors"]]
    out.table(["Tensor", "Shape", "Type"], tensors, right=[1])


def show_verified(record: VerificationRecord) -> None:
    from ipucli.checkpoints.lookup import read_title

    if not record["problem"]:
        caveat = "" if record["checksums"] else " (readable; it has no checksums)"
        out.say(("ok", "bold green"), f": {read_title(record['path'])}{caveat}")
    else:
        out.hang("failed: ", "bold red", record["problem"], indent=2)


def show_pruning(folder: Path, pruning: Pruning, *, dry_run: bool) -> None:
    verb = "would delete" if dry_run else "deleted"
    for each in pruning.doomed:
        out.say(f"{verb} {each.file.short_title}")
    size = size_text(sum(each.file.size for each in pruning.doomed))
    summary = f"{verb} {count(len(pruning.doomed), 'checkpoint')} of {folder}"
    out.say((f"{summary}, {size}" if pruning.doomed else summary, "bold"))


def explain_spared(run: Path, pruning: Pruning) -> None:
    if pruning.unscored:
        message = f"kept {len(pruning.unscored)} with no score, since one of them may be the best"
        warn(f"{message}; --unscored deletes them anyway", how_to_score(run, pruning.unscored))
    if pruning.foreign:
        warn(f"kept {count(len(pruning.foreign), 'file')} that ipucli cannot read, or did not name")


def show_comparison(record: ComparisonRecord) -> None:
    from ipucli.checkpoints.lookup import read_title

    for letter, path, update in zip("AB", record["paths"], record["updates"]):
        title = read_title(path)
        title += f", update {update:,}" if update and title == path else ""
        out.hang(f"{letter}  ", "bold", title)
    out.say()
    for name, (ours, theirs) in (record["config"] or {}).items():
        text = f"{value_text(ours)} in A, {value_text(theirs)} in B"
        out.hang(f"{name.replace('_', '-')}: ", "cyan", text, indent=2)
    if not record["config"]:
        out.say("Not both have a config." if record["config"] is None else "The configs are equal.")
    tables = {"Tensor": record["tensors"], "Optimizer state": record["optimizer_state"]}
    for heading, tensors in tables.items():
        rows = [[each["name"], _difference(each)] for each in tensors]
        if {difference for _, difference in rows} == {"0"}:
            out.say(f"The {'weights' if heading == 'Tensor' else 'optimizer states'} are equal.")
        elif rows:
            out.say()
            out.table([heading, "Largest difference"], rows, right=[1])


def how_to_score(run: Path, unscored: Sequence[ScoredCheckpoint]) -> str:
    command = f"ipucli eval {shlex.quote(str(run))} --all"
    has_configs = all(each.file.progress or each.file.fault for each in unscored)
    return command if has_configs else f"{command} --model-name NAME --dataset NAME"


def warn(message: str, hint: str | None = None) -> None:
    err.hang("warning: ", "bold yellow", message, indent=2)
    if hint:
        err.say(("  fix: ", "green"), hint)


def _difference(tensor: TensorDifference) -> str:
    first, second = tensor["shapes"]
    if first is None or second is None:
        return f"only in {'B' if first is None else 'A'}"
    if first != second:
        return f"{_shape(first)} and {_shape(second)}"
    largest = tensor["largest_difference"]
    return "not finite" if largest is None else f"{largest:.3g}"


def _update(update: int | None) -> str:
    return "-" if update is None else f"{update:,}"


def _epoch(epoch: float | None) -> str:
    return "-" if epoch is None else rounded_epoch(epoch)


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
