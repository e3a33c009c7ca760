"""Reading the annotation files in a folder, and accounting for every object in them."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmext.data.annotations.coco import parse_coco
from mmext.data.annotations.fitting import fit_to_image
from mmext.data.annotations.labelme import parse_labelme
from mmext.data.annotations.objects import AnnotatedImage, Annotations, parsing, spelling
from mmext.data.annotations.pairing import FileIndex
from mmext.data.annotations.voc import parse_voc
from mmext.data.annotations.yolo import YoloProject, find_project, is_name_list, parse_yolo
from mmext.data.bulk import in_threads
from mmext.data.files import warn_skipped
from mmext.data.masks import upright_size
from mmext.messages import ManyProblems

FORMATS = dict(coco=".json", labelme=".json", voc=".xml", yolo=".txt")
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
_MARKS = dict(
    coco=rb"""["'](images|annotations)["']\s*:\s*\[\s*\{""",
    labelme=rb"""["']shapes["']\s*:""",
    voc=rb"<annotation[\s>]\s*[^<]*<(?!/)",
    yolo=rb"^\W*[\d.]+([ \t]+[-+\d.,eE]+){4}",
)


class NoAnnotations(FileNotFoundError):
    """A folder holds no file of the formats that are read."""


@dataclass
class AnnotationReader:
    """Reads the annotations under ``root``.

    Attributes:
        images: The folder in which a COCO file's images are looked for first.
        format: Which of ``FORMATS`` to read, if there are several.
        names: The user's classes. They name YOLO's numbers, if no file does.
        crowds: What COCO's ``iscrowd`` marks: regions to ``ignore``, or ``objects``. Default:
            regions, except for the brush masks of tools that mark all of those.
        skip_invalid: Leave out malformed objects and those that cover nothing, with a warning,
            instead of refusing them.
    """

    root: Path
    images: Path | None = None
    format: str | None = None
    names: Sequence[str] = ()
    crowds: str | None = None
    skip_invalid: bool = False
    _problems: list[str] = field(default_factory=list, init=False)
    _faults: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be one of {', '.join(FORMATS)}; got {self.format!r}.")
        if self.crowds not in (None, "ignore", "objects"):
            raise ValueError(f"crowds must be ignore or objects; got {self.crowds!r}.")
        self.index = FileIndex(self.root)

    @cached_property
    def yolo(self) -> YoloProject:
        return find_project(self.root, self.index.files, self.names)

    def read(self, coco_files: Sequence[Path] = ()) -> Annotations:
        """Read these COCO files, or else whatever the folder holds.

        Raises:
            ManyProblems: Naming each file, image and object that cannot be used.
            NoAnnotations: If there is nothing to read.
        """
        self._problems, self._faults = [], []
        kind, files = ("coco", coco_files) if coco_files else self._find_files()
        found = self._read_coco(files) if kind == "coco" else self._read_each(kind, files)
        list(in_threads(self._fit, found.images, "Reading image sizes"))
        faults = self._faults + [fault for image in found.images for fault in image.faults]
        if faults and self.skip_invalid:
            logging.getLogger(__name__).warning(
                "Leaving out %d objects that cannot be used. The first: %s", len(faults), faults[0]
            )
        elif faults:
            count = f"Objects in {self.root} that cannot be used: {len(faults)}."
            remedy = "Correct them, or set the data sets' skip_invalid=True to leave them out."
            self._problems += [f"{count} {remedy}", *faults]
        if self._problems:
            raise ManyProblems(self._problems)
        used = {instance.name for image in found.images for instance in image.objects}
        found.classes += sorted(used - {*found.classes}, key=lambda n: (n.isdigit() * len(n), n))
        if not self.names:
            _check_spellings(found.classes)
        return found

    def _find_files(self) -> tuple[str, list[Path]]:
        found = defaultdict(list)
        for name in self.index.files:
            if kind := self._format_of(name):
                found[kind].append(self.root / name)
        if self.format is None and len(found) > 1:
            examples = " and ".join(f"{kind} ({files[0]})" for kind, files in found.items())
            raise ValueError(f"There are annotations as {examples}. Set the data sets' format.")
        if (kind := self.format or next(iter(found), "")) not in found:
            raise NoAnnotations(
                f"{self.root.absolute()} holds no annotations as "
                f"{self.format or 'COCO or LabelMe JSON, YOLO text or VOC XML'}."
            )
        return kind, self._with_damaged(kind, found[kind])

    def _with_damaged(self, kind: str, files: list[Path]) -> list[Path]:
        """Add the files that only their place or name shows to be of a format."""
        alike = [name for name in self.index.files if name.lower().endswith(FORMATS[kind])]
        if kind == "coco":
            named = (name for name in alike if re.search(r"\b(_annotations\.|instances_)", name))
            files = sorted({*files, *(self.root / name for name in named)})
            # COCO's own captions and keypoints lie beside its instances.
            return [path for path in files if not path.name.startswith(_OTHER_TASKS)] or files
        folders = {path.parent for path in files}
        placed = (
            name
            for name in alike
            if self.index.mirrored(name)
            or ((self.root / name).parent in folders and self.index.with_stem(name))
        )
        return sorted({*files, *(self.root / name for name in placed)})

    def _format_of(self, name: str) -> str | None:
        """Go by a file's keywords, so that one which no longer parses is still reported."""
        kinds = [kind for kind, suffix in FORMATS.items() if name.lower().endswith(suffix)]
        if not kinds or is_name_list(name):
            return None
        content = (self.root / name).read_bytes().replace(b"\0", b"")  # of UTF-16
        return next((kind for kind in kinds if re.search(_MARKS[kind], content)), None)

    def _read_coco(self, files: Sequence[Path]) -> Annotations:
        merged = Annotations([], [])
        for path in files:
            with self._reporting():
                with parsing(path):
                    found, stray = parse_coco(json.loads(path.read_bytes()), path, self.crowds)
                self._faults += stray
                merged.classes = list(dict.fromkeys(merged.classes + found.classes))
                merged.category_ids = found.category_ids | merged.category_ids
                names: dict[str, str] = {}
                for image in found.images:
                    with self._reporting():
                        name = image.path
                        image.path = self.index.named(name, path, self.images)
                        if names.setdefault(image.path, name) != name:
                            both = f"{names[image.path]} and {name}"
                            raise ValueError(f"{path} annotates {both}; only {image.path} exists.")
                        merged.images.append(image)
        return merged

    def _read_each(self, kind: str, files: Sequence[Path]) -> Annotations:
        """Read the formats that have a file for each image."""
        names = {path: path.relative_to(self.root).as_posix() for path in files}
        # Where some files mirror their images' paths, a namesake elsewhere is another image.
        mirroring = {path.parent for path in files if self.index.mirrored(names[path])}
        classes = list(dict.fromkeys(self.yolo.names.values())) if kind == "yolo" else []
        images = []
        for path, name in names.items():
            near = (self.index.mirrored if path.parent in mirroring else self.index.with_stem)(name)
            with self._reporting():
                images.append(self._read_one(kind, path, near))
        paired = {image.path for image in images}
        folders = set(map(os.path.dirname, paired))
        paths = (os.path.join(self.root, name) for name in self.index.images)
        others = [p for p in paths if p not in paired and os.path.dirname(p) in folders]
        if kind == "yolo":  # where an image without objects needs no file
            images += [AnnotatedImage(path, path) for path in others]
        else:
            warn_skipped(self.root, others, "images without an annotation file")
        return Annotations(classes, sorted(images, key=lambda image: image.path))

    def _read_one(self, kind: str, path: Path, near: list[str]) -> AnnotatedImage:
        if kind == "yolo":
            if not near:
                raise ValueError(f"{path} annotates no image in {self.root}.")
            size, _ = upright_size(self.index.only(near, path), header_only=True)
            image = parse_yolo(path, size, self.yolo)
        elif kind == "voc":
            with parsing(path, ElementTree.ParseError):
                image = parse_voc(ElementTree.parse(path).getroot(), path)
        else:
            with parsing(path):
                image = parse_labelme(json.loads(path.read_bytes()), path)
        # The name inside the file goes stale when both files are renamed, so it comes second.
        stated = [name for name in near if image.path.endswith(os.path.basename(name))]
        image.path = (
            self.index.only(stated or near, path)
            if near
            else self.index.named(image.path or path.stem, path, None)
        )
        return image

    def _fit(self, image: AnnotatedImage) -> None:
        with self._reporting():
            fit_to_image(image)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self._problems.append(str(error))


def read_annotations(source: Path, **options: Any) -> Annotations:
    """Read a COCO file, or all annotations in a folder, with the options of ``AnnotationReader``.

    Args:
        source: The file or folder. It is also the default ``root``, or lies directly in it.
    """
    if source.is_dir():
        return AnnotationReader(**{**options, "root": source}).read()
    if not source.is_file():
        raise FileNotFoundError(f"There is no annotation file or folder {source.absolute()}.")
    return AnnotationReader(**{"root": source.parent, **options}).read([source])


def _check_spellings(classes: Sequence[str]) -> None:
    """Single letters may differ in case alone. For longer names that is more likely a slip."""
    spelt: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and (first := spelt.setdefault(spelling(name), name)) != name:
            raise ValueError(
                f"The annotations have both '{first}' and '{name}'. Spell them alike, or list "
                "both in classes."
            )
