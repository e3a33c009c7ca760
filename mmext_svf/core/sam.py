"""SAM 2.1, which turns boxes and points into masks, and by those redraws a coarse prediction."""

import threading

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
SIDE = 512


class Sam:
    """Threads may share it.

    Args:
        name: The weights on the Hugging Face hub, or their folder.
        side: Of the square that an image is resized to; a multiple of 32.
    """

    def __init__(self, device: torch.device, name: StrPath = SAM, side: int = SIDE) -> None:
        self.model = _load(str(name), side).to(device).eval()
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
        """Redraw (K, h, w) probabilities."""
        return follow_colours(probabilities, image)


def _load(name: str, side: int) -> torch.nn.Module:
    try:
        from transformers import Sam2Config, Sam2Model
    except ImportError as error:
        raise StackError(
            f"--refine needs transformers 4.56 or newer, and torch 2.2 ({error}). Run: "
            "pip install 'transformers>=4.56'"
        ) from None
    with downloading(name, "--sam"):
        settings, _ = Sam2Config.get_config_dict(name)
        # The files hold the video model, of which an image needs only these parts.
        parts = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
        config = Sam2Config(**{part: settings[part] for part in parts})
        config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_feature_sizes = [[side // step] * 2 for step in (4, 8, 16)]
        return Sam2Model.from_pretrained(name, config=config)
