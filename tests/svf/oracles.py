"""Plain checks of what a few-shot run wrote."""

import json
from collections import defaultdict

import numpy as np
import torch
from PIL import Image

from mmext_app.demo.scenes import CLASSES


def counted_scores(out):
    """Count mIoU and FB-IoU from the masks that a test on generated scenes wrote to ``out``."""
    by_class, by_side = (defaultdict(lambda: np.zeros(2)) for _ in range(2))
    for row in json.loads((out / "episodes.json").read_text())["episodes"]:
        predicted = np.asarray(Image.open(out / row["mask"])) > 0
        labels = Image.open(row["query"].replace("images", "masks").replace(".jpg", ".png"))
        truth = np.asarray(labels) == CLASSES.index(row["class"]) + 1
        for counts, a, b in (
            (by_class[row["class"]], predicted, truth),
            (by_side["foreground"], predicted, truth),
            (by_side["background"], ~predicted, ~truth),
        ):
            counts += (a & b).sum(), (a | b).sum()
    return {
        f"fewshot/{name}": np.mean([100 * i / u for i, u in counts.values()])
        for name, counts in {"mIoU": by_class, "FB-IoU": by_side}.items()
    }


def assert_moved_by_gradients(now, start):
    """Weight decay only shrinks a tensor, and rounding moves it by under a millionth."""
    now, start = (t.detach().cpu().double().flatten() for t in (now, start))
    shrunk = start * (now @ start) / (start @ start)
    assert torch.dist(now, shrunk) > 1e-5 * start.norm()
