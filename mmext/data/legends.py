"""The names of the classes that a mask's values or colours stand for."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmext.data.text_files import read_lines
from mmext.messages import name_some

Colour = tuple[int, ...]

_FILES = ("classes.txt", "labelmap.txt", "_classes.csv", "class_names.txt", "labels.txt")


@dataclass(frozen=True)
class Legend:
    """Classes are labelled from 1 in the order of ``names``, and the background 0.

    Attributes:
        values: The label of each value that a mask may hold.
        colours: The label of each RGB colour, if the legend has colours.
        background: The name of label 0, if it has one.
        file: Where it was read from.
    """

    names: tuple[str, ...]
    values: dict[int, int]
    colours: dict[Colour, int] = field(default_factory=dict)
    background: str | None = None
    file: Path | None = None

    @classmethod
    def of(cls, names: Iterable[object], from_zero: bool = False) -> "Legend":
        """Return the legend of names for the values 1, 2, ...

        Args:
            from_zero: The first name is that of 0, as it always is if it means background.
        """
        kept = [str(name) for name in names if name != "__ignore__"]  # labelme's, for -1
        background = kept.pop(0) if kept and (from_zero or is_background(kept[0])) else None
        return cls(tuple(kept), {value: value for value in range(len(kept) + 1)}, {}, background)

    def select(self, names: Sequence[str]) -> "Legend":
        """Return the legend of some classes, in their order. The others become background."""
        if unknown := [name for name in names if name not in self.names]:
            raise ValueError(
                f"classes names {name_some(unknown)}, but {self.file} has {name_some(self.names)}."
            )
        labels = [0, *(names.index(name) + 1 if name in names else 0 for name in self.names)]
        return replace(
            self,
            names=tuple(names),
            values={value: labels[label] for value, label in self.values.items()},
            colours={colour: labels[label] for colour, label in self.colours.items()},
        )


def is_background(name: str) -> bool:
    return name.strip("_").lower() in ("background", "bg")


def find_legend(*folders: Path) -> Legend | None:
    """Read the first legend in ``folders``: CVAT's, Roboflow's, or a list of names."""
    for folder in filter(Path.is_dir, folders):
        if path := next(filter(Path.is_file, (folder / name for name in _FILES)), None):
            return read_legend(path)
    return None


def settle_legend(given: Legend | None, found: Legend | None) -> Legend | None:
    """Combine the user's names with a file's: they pick from its classes, or else rename values."""
    if given is None or found is None or (found.file and found.file.name == "classes.txt"):
        return given or found
    if found.values and not found.colours and set(given.names).isdisjoint(found.names):
        return given
    if given.background in found.names:
        return found.select([str(given.background), *given.names])
    return replace(found.select(given.names), background=given.background or found.background)


def read_legend(path: Path) -> Legend:
    lines = read_lines(path)
    try:
        if path.suffix == ".csv":
            legend = _from_table(lines)
        elif path.name == "labelmap.txt" and any(line.count(":") >= 2 for line in lines):
            legend = _from_colours([line for line in lines if not line.startswith("#")])
        else:
            legend = Legend.of(lines)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None
    if not legend.names or len(set(legend.names)) < len(legend.names):
        raise ValueError(f"{path} must name each class once; it has {list(legend.names)}.")
    return replace(legend, file=path)


def _from_table(lines: list[str]) -> Legend:
    """Roboflow's ``Pixel Value, Class``."""
    names: dict[int, str] = {}
    delimiter = max(",;\t", key="".join(lines[:1]).count)  # a spreadsheet may have saved it
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [cells for row in reader if any(cells := [cell.strip() for cell in row])]
    for number, row in enumerate(rows):
        if 1 < len(row) <= len(rows[0]) and row[0].isdecimal() and row[1]:
            if names.setdefault(int(row[0]), row[1]) != row[1]:
                raise ValueError(f"the value {row[0]} has two names")
        elif number:
            raise ValueError(f"'{delimiter.join(row)}' should be a value and then a name")
    background = names.pop(0, None)
    values = {value: label for label, value in enumerate([0, *sorted(names)])}
    return Legend(tuple(names[value] for value in sorted(names)), values, {}, background)


def _from_colours(lines: list[str]) -> Legend:
    """CVAT's ``name:r,g,b:parts:actions``. Its background need not come first."""
    names: dict[Colour, str] = {}
    for line in lines:
        name, *fields = (text.strip() for text in line.rsplit(":", 3))
        channels = "".join(fields[:1]).split(",")
        if len(channels) != 3 or not all(text.strip().isdecimal() for text in channels):
            raise ValueError(f"'{line}' should be like 'cat:128,0,0::'")
        if (first := names.setdefault(tuple(map(int, channels)), name)) != name:
            raise ValueError(f"{first} and {name} have the same colour")
    background = next(filter(is_background, names.values()), names.get((0, 0, 0)))
    legend = Legend.of(
        [background or "background", *(n for n in names.values() if n != background)], True
    )
    labels = {name: label for label, name in enumerate(legend.names, 1)}
    colours = {colour: labels.get(name, 0) for colour, name in names.items()}
    return replace(legend, colours={(0, 0, 0): 0, **colours})
