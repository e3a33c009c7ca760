"""Treating the crops of a tracklet as one."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.data.crops import Crop, concurrent_tracklets
from mmext_spcl.apis.inputs import Item, Key, evenly, key_of

Rows = dict[int, Tensor]
"""The feature of each item that could be read, by its position."""

CROPS_PER_TRACKLET = 16
"""Neighbouring frames are nearly the same, so embedding more adds only time."""


class Units:
    """What is searched or clustered: whole tracklets, and the other items one by one.

    Args:
        tracklets: If false, every item is a unit.

    Attributes:
        unit_of: Each item's unit, numbered from 0.
        sample: The positions of the items that stand for their units, in order.
    """

    def __init__(self, items: Sequence[Item], tracklets: bool) -> None:
        self.items, self.are_tracklets = items, tracklets
        members: dict[str | int, list[int]] = defaultdict(list)
        for position, item in enumerate(items):
            members[(tracklets and tracklet_of(item)) or position].append(position)
        numbers = {i: unit for unit, group in enumerate(members.values()) for i in group}
        self.unit_of = [numbers[position] for position in range(len(items))]
        self.sample = sorted(i for m in members.values() for i in evenly(m, CROPS_PER_TRACKLET))

    def sampled(self) -> list[Item]:
        return [self.items[position] for position in self.sample]

    def key(self, position: int) -> Key:
        """Return what stands for an item's unit in results."""
        item = self.items[position]
        return item if self.is_tracklet(position) else key_of(item, position)

    def is_tracklet(self, position: int) -> bool:
        return self.are_tracklets and bool(tracklet_of(self.items[position]))

    def pooled(self, rows: Rows) -> tuple[list[int], Tensor]:
        """Return the position of a middle item of each unit that was read, and its unit feature.

        Args:
            rows: The features of ``sampled`` items, by their position among those.
        """
        read: dict[int, list[int]] = defaultdict(list)
        for row in rows:
            read[self.unit_of[self.sample[row]]].append(row)
        middles = [self.sample[group[len(group) // 2]] for group in read.values()]
        sums = [sum((rows[row] for row in rest), rows[first]) for first, *rest in read.values()]
        return middles, F.normalize(torch.stack(sums)) if self.are_tracklets else torch.stack(sums)

    def kept(self, rows: Rows) -> list[int]:
        """Return the positions of all items but those that failed, or whose whole sample did."""
        read = {self.unit_of[self.sample[row]] for row in rows}
        failed = {position for row, position in enumerate(self.sample) if row not in rows}
        return [i for i, unit in enumerate(self.unit_of) if unit in read and i not in failed]

    def rivals(self) -> dict[int, set[int]]:
        """Return for each unit those that a camera saw at the same time, if units are tracklets."""
        rivals: dict[int, set[int]] = defaultdict(set)
        crops = (
            item._replace(tracklet=str(unit))
            for item, unit in zip(self.items, self.unit_of, strict=True)
            if self.are_tracklets and isinstance(item, Crop)
        )
        for first, second in concurrent_tracklets(crops):
            rivals[int(first)].add(int(second))
            rivals[int(second)].add(int(first))
        return rivals

    def ruled_out(self, gallery: "Units") -> dict[int, set[int]]:
        """Return for each unit those of ``gallery`` that it is part of, or was seen beside.

        Tracklets' names mean nothing across two inputs, so this goes by their files.
        """
        file_of = cache(_file_of)

        def place(item: Item) -> Hashable:
            if not isinstance(item, Crop):
                return id(item)
            return file_of(item.path), None if self.are_tracklets else item.box

        owners = defaultdict(list)
        for item, unit in zip(gallery.items, gallery.unit_of, strict=True):
            owners[place(item)].append((unit, getattr(item, "box", None)))
        rivals = gallery.rivals()
        ruled_out: dict[int, set[int]] = defaultdict(set)
        for item, unit in zip(self.items, self.unit_of, strict=True):
            for other, box in owners.get(place(item), ()):
                if box == getattr(item, "box", None):
                    ruled_out[unit] |= rivals[other]
                ruled_out[unit].add(other)
        return ruled_out


def tracklet_of(item: Item) -> str | None:
    return item.tracklet if isinstance(item, Crop) else None


def check_tracklets(items: Sequence[Item]) -> None:
    if not any(map(tracklet_of, items)):
        raise ValueError(
            "The crops have no tracklets. Give MOT text, a CSV with a tracklet column, or folders "
            "with a layout such as 'track' or 'camera/track'."
        )


def _file_of(path: str) -> Hashable:
    with suppress(OSError):  # it is named when it is read
        stat = os.stat(path)
        return stat.st_dev, stat.st_ino
    return path
