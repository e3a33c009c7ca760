"""The few-shot scores as an mmseg metric."""

import io
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.registry import METRICS
from PIL import Image
from rich.console import Console
from rich.table import Table

from mmext.messages import name_some
from mmext_svf.core.scores import iou, overlap

EPISODES_VERSION = 1
_FILTERS = {
    "drop": "trained without the images that show a novel class",
    "background": "trained with novel classes as background",
    None: "no training is recorded",
}


@METRICS.register_module()
class FewShotMetric(BaseMetric):
    """Class-wise mIoU and FB-IoU in percent, against the masks at their original size.

    Episodes whose query lacks the class count in neither. If there are any, ``absent-marked`` is
    the share of them that got a mask, and ``present-empty`` that of the others that got none.

    Args:
        output_dir: Where to save each episode's predicted mask, and ``episodes.json``.
        keep_results: mmseg's script passes it with ``--out``. It has no effect.
    """

    default_prefix = "fewshot"

    def __init__(
        self, output_dir: str | None = None, keep_results: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.output_dir = output_dir

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            predicted, truth = (sample[key]["data"][0] for key in ("pred_sem_seg", "gt_sem_seg"))
            row = {
                "query": sample["img_path"],
                "class": sample["class_name"],
                "supports": sample["support_paths"],
                "overlap": overlap(predicted, truth).tolist(),
            }
            self.results.append((row, sample.get("absent", False), bool(predicted.any())))
            if self.output_dir:
                row["mask"] = f"{sample['episode']:05}_{Path(row['query']).stem}.png"
                Path(self.output_dir).mkdir(parents=True, exist_ok=True)
                image = Image.fromarray(255 * predicted.byte().cpu().numpy())
                image.save(Path(self.output_dir, row["mask"]))

    def compute_metrics(
        self, episodes: list[tuple[dict[str, Any], bool, bool]]
    ) -> dict[str, float]:
        results, lacking = ([row for row, a, _ in episodes if a == side] for side in (False, True))
        meta = self.dataset_meta
        protocol = f"{meta['protocol']}; {_FILTERS[meta.get('novel_images')]}"
        overlaps = defaultdict(list)
        for row in results:
            overlaps[row["class"]].append(row["overlap"])
        scores = {c: iou(np.array(overlaps[c]))[1] for c in meta["novel_classes"] if c in overlaps}

        table, text = Table("Class", "Episodes", "IoU"), io.StringIO()
        for name, score in scores.items():
            table.add_row(name, str(len(overlaps[name])), f"{score:.2f}")
        Console(file=text, markup=False, emoji=False, color_system=None).print(table)
        print_log(f"Protocol: {protocol}\n{text.getvalue()}", "current")
        if absent := [name for name in meta["novel_classes"] if name not in scores]:
            message = (
                f"No episode drew {name_some(absent)}, which mIoU leaves out. Use more episodes."
            )
            print_log(message, "current", logging.WARNING)
        if not any(scores.values()):
            print_log("No foreground was found: train for more steps.", "current", logging.WARNING)
        if self.output_dir:
            export = dict(version=EPISODES_VERSION, protocol=protocol, episodes=results)
            export |= dict(absent=lacking) if lacking else {}
            Path(self.output_dir, "episodes.json").write_text(json.dumps(export, indent=1))
        return {
            "mIoU": float(np.mean(list(scores.values()))),
            "FB-IoU": float(iou(np.array([row["overlap"] for row in results])).mean()),
            **(_presence_errors(episodes) if lacking else {}),
        }


def _presence_errors(episodes: Sequence[tuple[Any, bool, bool]]) -> dict[str, float]:
    absent, marked = np.array([flags for _, *flags in episodes]).T
    return {
        "absent-marked": 100 * float(marked[absent].mean()),
        "present-empty": 100 * float((~marked[~absent]).mean()),
    }
