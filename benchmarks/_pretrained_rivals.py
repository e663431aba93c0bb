"""What people write in PyTorch for their own pictures. It prints its test accuracy."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image


def labelled(folder: str) -> tuple[list[Path], list[str]]:
    paths = sorted(Path(folder).glob("*/*.jpg"))
    return paths, [path.parent.name for path in paths]


def logistic_regression(train: str, test: str, side: int) -> float:
    from sklearn.linear_model import LogisticRegression
    from transformers import AutoModel, BitImageProcessorPil

    name = "facebook/dinov2-small"
    sizes = {"size": {"shortest_edge": side * 256 // 224}, "crop_size": side}
    processor = BitImageProcessorPil.from_pretrained(name, **sizes)
    model = AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def features(paths: list[Path]) -> Any:
        parts = []
        for start in range(0, len(paths), 16):
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            parts.append(model(**processor(pictures, return_tensors="pt")).pooler_output)
        return torch.cat(parts).numpy()

    (train_paths, train_labels), (test_paths, test_labels) = labelled(train), labelled(test)
    classifier = LogisticRegression(max_iter=1000).fit(features(train_paths), train_labels)
    return float(classifier.score(features(test_paths), test_labels))


if __name__ == "__main__":
    print(logistic_regression(*sys.argv[1:3], int(sys.argv[3])))
