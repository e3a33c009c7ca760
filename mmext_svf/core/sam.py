"""SAM 2.1, which turns boxes and points into masks, and by those redraws a coarse prediction."""

import threading
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from mmext.io.checkpoints import StrPath
from mmext.io.hub import downloading
from mmext.messages import StackError
from mmext_svf.core.canvas import EpisodeNormaliser
from mmext_svf.core.edges import follow_colours
from mmext_svf.core.features import resized

SAM = "facebook/sam2.1-hiera-tiny"

_HALF_SIDE = 512
_BOXES, _POINTS, _MOST_OUTLINED = 4, 8, 64
_ON_CLASS, _SHARPNESS = 0.6, 15  # a mask counts from this mean probability
_OWN_SAY = 0.45  # of the probabilities, beside the masks
_COVERED = 0.3


def side_for(size: int | None) -> int:
    """SAM was trained at 1024 px. Half of that loses little, and takes a fifth of the time."""
    return 2 * _HALF_SIDE if size and size >= _HALF_SIDE else _HALF_SIDE


class Sam:
    """Threads may share it.

    Args:
        name: The weights on the Hugging Face hub, or their folder.
        side: Of the square that an image is resized to; a multiple of 32.
    """

    def __init__(self, device: torch.device, name: StrPath = SAM, side: int = _HALF_SIDE) -> None:
        self.model: Any = _load(str(name), side).to(device).eval()
        self.side = side
        self._normaliser = EpisodeNormaliser().to(device)
        self._busy = threading.Lock()

    @torch.no_grad()
    def embed(self, image: np.ndarray) -> list[Tensor]:
        """Encode an 8-bit BGR image, for any number of prompts."""
        pixels = torch.from_numpy(resized(image, self.side, self.side)).permute(2, 0, 1)
        with self._busy:
            return self.model.get_image_embeddings(self._normaliser.normalise(pixels[None]))

    @torch.no_grad()
    def masks(self, embedding: list[Tensor], prompts: Tensor) -> tuple[Tensor, Tensor]:
        """Return three masks for each prompt as (N, 3, h, w) logits, and their (N, 3) quality.

        Args:
            prompts: (N, 2) points as x and y, or (N, 4) boxes as left, top, right and bottom.
                They are shares of the image's width and height.
        """
        places = self.side * prompts.to(embedding[0])[None] - 0.5
        given = (
            dict(input_boxes=places)
            if prompts.shape[1] == 4
            else dict(input_points=places[:, :, None])
        )
        with self._busy:
            output = self.model(image_embeddings=embedding, **given)
        return output.pred_masks[0].cpu(), output.iou_scores[0].cpu()

    def __call__(self, probabilities: Tensor, image: np.ndarray) -> Tensor:
        """Redraw (K, h, w) probabilities with the masks that lie mostly on each class."""
        embedding, redrawn = self.embed(image), []
        for plane in follow_colours(probabilities, image).numpy():
            united = self._united(embedding, resized(plane, self.side // 4, self.side // 4))
            size = [max(side, len(united)) for side in plane.shape]
            redrawn.append(
                _OWN_SAY * resized(plane, *size) + (1 - _OWN_SAY) * resized(united, *size)
            )
        return torch.from_numpy(np.stack(redrawn))

    def outline(self, image: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Return the objects inside a boolean mask's filled boxes."""
        boxes = _boxes(filled.view(np.uint8), _MOST_OUTLINED)
        logits, quality = self.masks(self.embed(image), boxes)
        best = logits[range(len(boxes)), quality.argmax(1)].amax(0)
        return filled & (resized(best.numpy(), *filled.shape) > 0)

    def _united(self, embedding: list[Tensor], soft: np.ndarray) -> np.ndarray:
        """Prompt with one class's probabilities, of the masks' size, and unite what fits them."""
        marked = (soft > soft.max() / 2).view(np.uint8)
        found = (self.masks(embedding, prompts)[0] for prompts in (_boxes(marked), _points(marked)))
        masks = torch.cat([logits.flatten(0, 1) for logits in found]).sigmoid()
        on_class = (masks * torch.from_numpy(soft)).sum((1, 2)) / masks.sum((1, 2))
        trust = torch.sigmoid(_SHARPNESS * (on_class - _ON_CLASS))
        united = (masks * trust[:, None, None]).amax(0).numpy()
        # A region that no mask fits, such as a crack or one of many objects, stays as it was.
        regions = cv2.connectedComponents(marked)[1]
        covered = np.bincount(regions.ravel(), united.ravel()) / np.bincount(regions.ravel()).clip(
            1
        )
        return np.where(marked & (covered[regions] < _COVERED), soft, united)


def _boxes(mask: np.ndarray, most: int = _BOXES) -> Tensor:
    """Return the boxes of the largest regions, as prompts."""
    regions = cv2.connectedComponentsWithStats(mask)[2][1:]
    left, top, width, height, _ = regions[np.argsort(-regions[:, cv2.CC_STAT_AREA])[:most]].T
    corners = np.stack([left, top, left + width, top + height], 1)
    return torch.from_numpy(corners / np.tile(mask.shape[::-1], 2))


def _points(mask: np.ndarray) -> Tensor:
    """Return points that lie deep in a mask and far from each other, as prompts."""
    depths = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1][mask > 0]
    places = np.argwhere(mask)[:, ::-1]
    chosen, gaps = [], np.full(len(places), float(sum(mask.shape)))
    for _ in range(_POINTS):
        chosen.append(places[(np.sqrt(depths) * gaps).argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(places - chosen[-1], axis=1))
    return torch.from_numpy((np.array(chosen) + 0.5) / mask.shape[::-1])


def _load(name: str, side: int) -> torch.nn.Module:
    try:
        from transformers.models.sam2.modeling_sam2 import Sam2Config, Sam2Model
    except Exception as error:  # beside too old a torch it fails in any way
        raise StackError(
            f"--refine needs transformers, and a torch that suits it: {error}. Run: "
            "pip install 'transformers>=5.20' 'torch>=2.6'"
        ) from None
    with downloading(name, "--sam"):
        settings, _ = Sam2Config.get_config_dict(name)
        # The files hold the video model, of which an image needs only these parts.
        parts = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
        config = Sam2Config(**{part: settings[part] for part in parts})
        config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_feature_sizes = [[side // step] * 2 for step in (4, 8, 16)]
        return Sam2Model.from_pretrained(name, config=config)
