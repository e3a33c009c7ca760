"""The toolboxes' loading transforms, through our readers."""

from typing import Any

from mmengine.registry import TRANSFORMS

from mmext.data.images import read_image


@TRANSFORMS.register_module()
class LoadPicture:
    """``LoadImageFromFile`` through ``read_image``, which names a damaged or oversized file."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(results["img_path"])
        height, width = image.shape[:2]
        if (results.get("height", height), results.get("width", width)) != (height, width):
            raise ValueError(
                f"{results['img_path']} is {width}x{height} when upright, but its annotations "
                f"are for {results['width']}x{results['height']}."
            )
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results
