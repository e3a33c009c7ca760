"""The folder's images: their names, thumbnails and features. It only ever reads the folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmext.data.bulk import key_of, stamp
from mmext.data.files import is_image, list_files
from mmext.data.reader import Reader
from mmext_app.studio.cache import CachedEncoder
from mmext_app.studio.images import shrunk

_THUMBNAIL = 200  # pixels along the longer side


@dataclass(frozen=True)
class Entry:
    """What is kept of one state of a file, so that browsing and ranking decode nothing.

    Attributes:
        key: Of its features in the cache, which may not have them yet.
    """

    shape: tuple[int, ...]
    thumbnail: np.ndarray
    key: str


class Library:
    """Threads may share it.

    Args:
        reader_for: Measures the one range of the 16-bit images among some paths.

    Attributes:
        names: The images' sorted paths within ``folder``.
        problems: What is wrong with each image that could not be read.
    """

    def __init__(
        self, folder: Path, reader_for: Callable[[list[Path]], Reader], encoder: CachedEncoder
    ) -> None:
        self.folder, self._reader_for, self.encoder = folder, reader_for, encoder
        self.names: list[str] = []
        self.problems: dict[str, str] = {}
        self.rescan()

    def rescan(self) -> None:
        if not (names := list(filter(is_image, list_files(self.folder)))):
            raise ValueError(f"There are no images in {self.folder}.")
        if names != self.names:
            self.reader, self.names = self._reader_for([self.folder / n for n in names]), names
        self._by_handle = {handle_of(name): name for name in self.names}
        self.problems = {}

    def named(self, handle: str) -> str:
        """The page never gives a path, so it can ask for nothing but the folder's images."""
        if handle not in self._by_handle:
            raise ValueError("This image is no longer in the folder. Reload the page.")
        return self._by_handle[handle]

    def stamp(self, name: str) -> str:
        """Return a key that changes with the file."""
        try:
            return stamp(str(self.folder.absolute() / name))
        except OSError:  # reading it says what is wrong
            return name

    def read(self, name: str) -> np.ndarray:
        """Return 8-bit BGR, or raise ``ValueError`` and note the problem."""
        try:
            return self.reader.read(self.folder / name)
        except ValueError as error:
            self.problems[name] = str(error)
            raise

    def known(self, name: str) -> Entry | None:
        """Return the entry, if the file has been read before."""
        kept = self.encoder.cache.get(self._entry_key(name))
        return kept and Entry(kept["shape"], kept["thumbnail"].numpy(), kept["key"])

    def entry(self, name: str) -> Entry:
        if known := self.known(name):
            return known
        place, image = self._entry_key(name), self.read(name)
        entry = Entry(image.shape[:2], shrunk(image, _THUMBNAIL), self.encoder.key(image))
        self.encoder.cache.put(place, dict(vars(entry), thumbnail=torch.tensor(entry.thumbnail)))
        return entry

    def features(self, entry: Entry) -> Tensor | None:
        """Return those of the whole image on the CPU, if they have been computed."""
        return self.encoder.cache.get(entry.key)

    def encode(self, name: str) -> None:
        if self.features(self.entry(name)) is None:
            self.encoder(self.read(name))

    def _entry_key(self, name: str) -> str:
        return key_of(f"{self.stamp(name)} {self.encoder.size} {self.reader.rendering}")


def handle_of(name: str) -> str:
    """Return what the page calls an image."""
    return key_of(name)
