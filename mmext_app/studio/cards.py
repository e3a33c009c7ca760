"""Thumbnails with their masks and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mmext.cores import in_order
from mmext_app.studio.images import image_url, mask_url
from mmext_app.studio.library import Library
from mmext_app.studio.predictions import Predictions


@dataclass(frozen=True)
class Card:
    """One image in the grid.

    Attributes:
        image: A URL, as is ``mask``. Either may be empty.
        is_waiting: It has no prediction yet.
    """

    name: str
    caption: str
    image: str = ""
    mask: str = ""
    is_labelled: bool = False
    is_waiting: bool = False


@dataclass(frozen=True)
class Cards:
    """Draws each image once, for one state of the labels and one threshold."""

    library: Library
    predictions: Predictions
    threshold: float
    _drawn: dict[str, Card] = field(default_factory=dict, compare=False)

    def of(self, names: Sequence[str]) -> list[Card]:
        stamps = {name: self.library.stamp(name) for name in names}
        cards = [*in_order(lambda name: self._drawn.get(stamps[name]) or self._draw(name), names)]
        self._drawn.clear()
        self._drawn.update((stamps[card.name], card) for card in cards if not card.is_waiting)
        return cards

    def _draw(self, name: str) -> Card:
        try:
            entry = self.library.entry(name)
        except ValueError:
            return Card(name, "cannot be read")
        labels, image = self.predictions.labels, image_url(entry.thumbnail)
        if label := labels.images.get(name):
            mask = mask_url(label.painted(labels.classes), entry.thumbnail.shape)
            return Card(
                name, ", ".join(label.masks) or "nothing here", image, mask, is_labelled=True
            )
        if not labels.shown:
            return Card(name, "", image)
        if not (result := self.predictions.preview(entry, self.threshold)):
            return Card(name, "waiting…", image, is_waiting=True)
        caption = scores_text(dict(zip(labels.shown, result.presence, strict=True)), self.threshold)
        return Card(name, caption, image, mask_url(result.labels, entry.thumbnail.shape))


def scores_text(presence: dict[str, float], threshold: float) -> str:
    """Name the classes that are found, and in brackets the least certain one if it is not."""
    texts = {name: f"{name} {presence[name]:.2f}" for name in presence}
    found = sorted((n for n in presence if presence[n] >= threshold), key=lambda n: -presence[n])
    text = ", ".join(texts[name] for name in found) or "nothing"
    doubted = min(presence, key=lambda name: abs(presence[name] - threshold))
    return text if doubted in found else f"{text} ({texts[doubted]})"
