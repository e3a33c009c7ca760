"""The studio's state as the page's HTML. All text passes ``as_html`` or is set as text."""

import html
from typing import Any

from mmext_app.studio.cards import Card, scores_text
from mmext_app.studio.editor import Sheet
from mmext_app.studio.images import image_url, mask_url, shrunk
from mmext_app.studio.library import handle_of
from mmext_app.studio.studio import PAGE_SIZE, VIEWS, Grid, Studio

_CANVAS = 2048  # pixels along the longer side


def as_html(text: str) -> str:
    return html.escape(_printable(text))


def status_html(studio: Studio) -> str:
    warnings = "".join(f"<p class=warning>{as_html(text)}</p>" for text in studio.warnings())
    report = f"<p id=report>{as_html(studio.exports.report)}</p>"
    return f"<p>{as_html(studio.progress())}</p>{warnings}{report}"


def grid_html(grid: Grid, view: str) -> str:
    if not grid.cards:
        return f"<p>{'Every image is labelled' if view == VIEWS[0] else 'None yet'}.</p>"
    first = grid.page * PAGE_SIZE
    order = ", the least certain first" if view == VIEWS[0] and grid.is_scored else ""
    cards = "".join(map(_card_html, grid.cards))
    span = f"{first + 1:,} to {first + len(grid.cards):,} of {grid.total:,}"
    return f"<div class=cards>{cards}</div><p>{span}{order}</p>"


def canvas_value(studio: Studio, name: str, sheet: Sheet | str) -> dict[str, Any]:
    """Return what ``canvas.js`` shows of a sheet, or of the reason why there is none."""
    title = dict(handle=handle_of(name), title=_printable(name))
    if isinstance(sheet, str):
        return dict(title, ticket="", hint=_printable(sheet))
    image = shrunk(studio.editor.image(name), _CANVAS)
    mask = mask_url(studio.editor.values(sheet), image.shape)
    hint = _hint(studio, sheet)
    return dict(title, ticket=sheet.ticket, image=image_url(image), mask=mask, hint=hint)


def _hint(studio: Studio, sheet: Sheet) -> str:
    labels = studio.project.labels
    if not labels.classes:
        return "Start by adding a class above: the name of what you want to find."
    if label := labels.images.get(sheet.name):
        saved = ", ".join(label.masks) or "nothing here"
        return f"Saved: {saved}. Accept it once every object is marked."
    if sheet.presence:
        scores = scores_text(sheet.presence, studio.project.threshold)
        return f"Predicted: {scores}. Accept it, or correct it."
    if sheet.suggestion.masks:
        return "The file has changed since this label was drawn. Accept it if it still fits."
    return "Box or click each object of the class. Or pick another image that shows one."


def _card_html(card: Card) -> str:
    layers = "".join(f'<img alt="" src="{url}">' for url in (card.image, card.mask) if url)
    name, tick = as_html(card.name), "✓ " * card.is_labelled
    return (
        f'<button class=card data-handle="{handle_of(card.name)}" title="{name}">'
        f"<span class=layers>{layers}</span><b>{tick}{as_html(card.caption)}</b>"
        f"<small>{name}</small></button>"
    )


def _printable(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8, which JSON cannot carry."""
    return text.encode(errors="replace").decode()
