"""The toolboxes' loading transforms, through our readers."""

from typing import Any

import numpy as np
from mmengine.registry import TRANSFORMS

from mmext.data.images import read_image

# The values of the toolboxes' arguments that ask for nothing but what our readers do.
_HONOURED = dict(
    backend_args=(None, {}, dict(backend="local")),
    color_type=("color",),
    file_client_args=(None, dict(backend="disk")),
    ignore_empty=(False,),
    imdecode_backend=("cv2", "pillow"),
)


def check_arguments(transform: str, arguments: dict[str, Any]) -> None:
    """Refuse an argument of a toolbox's loading transform that our readers would pass over."""
    for name, value in arguments.items():
        if value not in _HONOURED.get(name, ()):
            raise ValueError(
                f"{transform} does not take {name}={value!r} here: mmext reads and checks local "
                "files itself, and turns them upright. Leave it out."
            )


def blank_image(height: int, width: int) -> np.ndarray:
    """Return an image that takes no memory, for a transform to draw its random numbers on."""
    return np.broadcast_to(np.uint8(0), (height, width, 3))


@TRANSFORMS.register_module()
class LoadPicture:
    """``LoadImageFromFile`` through ``read_image``, which names a damaged or oversized file."""

    def __init__(self, to_float32: bool = False, **arguments: Any) -> None:
        check_arguments("LoadImageFromFile", arguments)
        self.to_float32 = to_float32

    def read(self, results: dict[str, Any]) -> np.ndarray:
        return read_image(results["img_path"])

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        return self.accept(results, self.read(results))

    def accept(self, results: dict[str, Any], image: np.ndarray) -> dict[str, Any]:
        """Give a sample its image, which must have the size that the annotations say."""
        image = image.astype(np.float32 if self.to_float32 else np.uint8, copy=False)
        height, width = image.shape[:2]
        if (results.get("height", height), results.get("width", width)) != (height, width):
            raise ValueError(
                f"{results['img_path']} is {width}x{height} when upright, but its annotations "
                f"are for {results['width']}x{results['height']}."
            )
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results
