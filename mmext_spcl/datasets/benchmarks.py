"""The public benchmarks, as they unpack. ``data_root`` is the unpacked folder or its parent."""

import random
import re
from pathlib import Path
from typing import Any, ClassVar

from mmdet.registry import DATASETS

from mmext.data.crops import Crop
from mmext.data.files import find_images
from mmext.data.text_files import read_text
from mmext_spcl.core.retrieval import JUNK
from mmext_spcl.datasets.base import RetrievalDataset, parse_name


class _Benchmark(RetrievalDataset):
    FOLDERS: ClassVar[tuple[str, ...]]
    """The names that it unpacks to."""

    def find(self, *names: str) -> Path:
        """Return the first of ``names`` that the data set's folder has."""
        own = [self.root / name for name in self.FOLDERS if (self.root / name).is_dir()]
        for folder in own or [self.root]:
            for name in names:
                if (folder / name).exists():
                    return folder / name
        raise FileNotFoundError(
            f"{type(self).__name__}: no {' or '.join(names)} in {self.root.absolute()}, nor in a "
            f"folder there called {' or '.join(self.FOLDERS)}."
        )


class _NamedFiles(_Benchmark):
    """Identity and camera are in the file names."""

    PARTS: ClassVar[tuple[str, ...]] = ("bounding_box_train", "query", "bounding_box_test")

    def training_crops(self) -> list[Crop]:
        return self._read(self.PARTS[0])

    def test_crops(self) -> tuple[list[Crop], list[Crop]]:
        if len(self.PARTS) < 3:
            raise ValueError(f"{type(self).__name__} has no test split; use it as a source.")
        return self._read(self.PARTS[1]), self._read(self.PARTS[2])

    def _read(self, part: str) -> list[Crop]:
        folder, crops = self.find(part), []
        for image in find_images(folder):
            path = folder / image
            parsed = parse_name(path.name)
            if not parsed:
                raise ValueError(f"{path} is not named <identity>_c<camera>...")
            if parsed[0] != JUNK:  # identity 0 marks distractors, which stay
                crops.append(Crop(str(path), *parsed))
        return crops


@DATASETS.register_module()
class Market1501(_NamedFiles):
    FOLDERS = ("Market-1501-v15.09.15", "market1501/Market-1501-v15.09.15", "market1501")


@DATASETS.register_module()
class PersonX(_NamedFiles):
    FOLDERS = ("PersonX", "personx/PersonX")


@DATASETS.register_module()
class VeRi(_NamedFiles):
    FOLDERS = ("VeRi", "VeRi_with_plate", "veri/VeRi")
    PARTS = ("image_train", "image_query", "image_test")


@DATASETS.register_module()
class VehicleX(_NamedFiles):
    FOLDERS = ("AIC20_ReID_Simulation", "vehiclex/AIC20_ReID_Simulation")
    PARTS = ("image_train",)


@DATASETS.register_module()
class MSMT17(_Benchmark):
    """V1, or V2 with blurred faces. Training uses the train and val lists."""

    FOLDERS = ("MSMT17_V1", "MSMT17_V2", "msmt17/MSMT17_V1")

    def training_crops(self) -> list[Crop]:
        return self._read("train", "train") + self._read("val", "train")

    def test_crops(self) -> tuple[list[Crop], list[Crop]]:
        return self._read("query", "test"), self._read("gallery", "test")

    def _read(self, name: str, part: str) -> list[Crop]:
        folder, crops = self.find(part, f"mask_{part}_v2"), []
        for path, identity in _read_list(self.find(f"list_{name}.txt"), folder):
            match = re.match(r"\d+_\d+_(\d+)", path.name)
            if not match:
                raise ValueError(f"{path} is not named <identity>_<number>_<camera>...")
            crops.append(Crop(str(path), identity, int(match[1])))
        return crops


@DATASETS.register_module()
class VehicleID(_Benchmark):
    """It has no cameras. The gallery is one image per identity, drawn with a fixed seed.

    Args:
        test_size: Identities in the test list: 800, 1600 or 2400.
    """

    FOLDERS = ("VehicleID", "VehicleID_V1.0", "vehicleid/VehicleID")

    def __init__(self, *args: Any, test_size: int = 800, **kwargs: Any) -> None:
        self.test_size = test_size
        super().__init__(*args, **kwargs)

    def training_crops(self) -> list[Crop]:
        return self._read("train_list")

    def test_crops(self) -> tuple[list[Crop], list[Crop]]:
        crops = self._read(f"test_list_{self.test_size}")
        random.Random(0).shuffle(crops)
        gallery = {crop.identity: crop for crop in crops}
        return [crop for crop in crops if gallery[crop.identity] != crop], list(gallery.values())

    def _read(self, name: str) -> list[Crop]:
        entries = _read_list(self.find(f"train_test_split/{name}.txt"), self.find("image"), ".jpg")
        return [Crop(str(path), identity) for path, identity in entries]


def _read_list(file: Path, folder: Path, suffix: str = "") -> list[tuple[Path, int]]:
    entries = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"(.+?)\s+(\d+)", line.strip())
        if not match:
            raise ValueError(f"{file}, line {number}: expected 'name identity', got '{line}'.")
        path = folder / (match[1] + suffix)
        if not path.is_file():
            raise FileNotFoundError(f"{file}, line {number}: {path} does not exist.")
        entries.append((path, int(match[2])))
    return entries
