"""The Gradio page: its layout, and which control calls what."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import gradio as gr

from mmext_app.studio.editor import Sheet
from mmext_app.studio.marks import Mark
from mmext_app.studio.markup import as_html, canvas_value, grid_html, status_html
from mmext_app.studio.studio import VIEWS, Studio
from mmext_svf.core.overlays import PALETTE

Values = dict[Any, Any]
"""By component: what a handler is given, or what it changes."""

_HERE = Path(__file__).parent
_PICK = """element.addEventListener('click', (event) => {
    const card = event.target.closest('.card');
    if (card) trigger('select', {handle: card.dataset.handle});
});"""


def build_page(studio: Studio) -> gr.Blocks:
    with gr.Blocks(title="mmext studio", analytics_enabled=False, fill_width=True) as blocks:
        _Page(studio).connect(blocks)
    return blocks


def style() -> str:
    swatches = (
        f"#classes label:nth-of-type({value}) {{ border-left: 12px solid #{bytes(colour).hex()} }}"
        for value, colour in enumerate(PALETTE[1:], 1)
    )
    return "\n".join([_asset("page.css"), *swatches])


class _Page:
    """The components. Each tab has its own open image, class, view and page."""

    def __init__(self, studio: Studio) -> None:
        self.studio = studio
        # An edit names the image that was on the screen when it was made. A refresh of the grid
        # takes the page that is current when its turn comes, or it would turn the page back.
        self.handle, self.ticket = gr.Textbox(visible=False), gr.Textbox(visible=False)
        self.page, self.seen = gr.State(0), gr.State(-1)
        self.timer = gr.Timer(1, active=False)
        with gr.Row():
            with gr.Column(scale=6):
                self._lay_out_editor()
            with gr.Column(scale=5):
                self._lay_out_overview()

    def _lay_out_editor(self) -> None:
        with gr.Row(elem_classes="bar"):
            self.name = gr.Textbox(
                label="Class name", placeholder="A class, such as cat", container=False, max_lines=1
            )
            self.add = _button("Add class")
            self.rename, self.delete = _button("Rename class"), _button("Delete class")
        self.classes = gr.Radio(
            label="Classes", container=False, elem_id="classes", interactive=True
        )
        self.canvas = gr.HTML(
            html_template="<div></div>",
            js_on_load=_asset("canvas.js"),
            markup=_asset("canvas.html"),
            elem_id="canvas",
        )
        with gr.Row(elem_classes="bar"):
            self.accept = _button("Accept (A)", elem_id="key-a", variant="primary")
            self.absent = _button("Nothing here (N)", elem_id="key-n")
            self.skip = _button("Skip (S)", elem_id="key-s")
            self.undo = _button("Undo (Z)", elem_id="key-z")
            self.clear = _button("Clear class (C)", elem_id="key-c")
            self.unlabel = _button("Remove label")
        with gr.Row(elem_classes="bar"):
            self.export, self.fit = _button("Export masks and COCO"), _button("Fit a model")
            self.keeps = gr.Checkbox(
                True, label="Export my own masks where I labelled", container=False
            )

    def _lay_out_overview(self) -> None:
        self.status = gr.HTML("Loading…", js_on_load=None, elem_id="status")
        with gr.Row(elem_classes="bar"):
            self.view = gr.Radio(
                list(VIEWS), value=VIEWS[0], label="View", container=False, min_width=300
            )
            self.back, self.on = _button("Previous page"), _button("Next page")
        self.grid = gr.HTML(js_on_load=_PICK, elem_id="grid", apply_default_css=False)
        self.threshold = gr.Slider(
            0, 1, step=0.01, label="Threshold: a class with a lower score gets no mask", buttons=[]
        )
        gr.HTML(f"<small>{as_html(self.studio.finder_note)}</small>", js_on_load=None)

    def connect(self, blocks: gr.Blocks) -> None:
        quiet: Values = dict(show_progress="hidden", api_visibility="undocumented")
        blocks.load(_hold_stream, concurrency_limit=None, **quiet)
        quiet["concurrency_limit"] = 1  # Gradio's default comes from the environment
        state = {self.handle, self.ticket, self.name, self.classes, self.keeps}
        editing = [self.canvas, self.handle, self.ticket, self.name, self.classes, self.threshold]
        browsing: Values = dict(
            quiet,
            inputs={self.view, self.page, self.seen},
            outputs=[self.grid, self.page, self.seen, self.status, self.timer],
            concurrency_id="grid",
        )
        edits: list[tuple[Any, Callable[..., Values]]] = [
            ([blocks.load], self._load),
            ([self.grid.select], self._pick),
            ([self.canvas.input], self._mark),
            ([self.add.click, self.name.submit], self._add),
            ([self.rename.click], self._rename),
            ([self.delete.click], self._delete),
            ([self.accept.click], self._accept),
            ([self.absent.click], self._absent),
            ([self.skip.click], self._skip),
            ([self.undo.click], self._undo),
            ([self.clear.click], self._clear),
            ([self.unlabel.click], self._unlabel),
            ([self.export.click], self._export),
            ([self.fit.click], self._fit),
        ]
        # All edits share one queue, so that they run in order. Only the slider's may be dropped.
        queued: Values = dict(quiet, outputs=editing, concurrency_id="edit")
        events = [
            gr.on(triggers, _told(handler), state, trigger_mode="multiple", **queued)
            for triggers, handler in edits
        ]
        moved = _told(self._move_threshold)
        inputs: set[Any] = {self.handle, self.threshold}
        events.append(self.threshold.input(moved, inputs, trigger_mode="always_last", **queued))
        for event in events:
            event.then(None, js="() => { document.dispatchEvent(new Event('studio-done')) }")
            event.then(_told(self._browse), trigger_mode="multiple", **browsing)
        turns = (self.view.input, None), (self.back.click, -1), (self.on.click, 1)
        for listen, step in turns:
            listen(_told(partial(self._browse, step=step)), trigger_mode="multiple", **browsing)
        self.timer.tick(_told(self._poll), **browsing)

    def _load(self, _: Values) -> Values:
        self.studio.rescan()
        last, threshold = self.studio.editor.last, self.studio.project.threshold
        opened = self._open(last) if last in self.studio.library.names else self._next()
        return opened | self._choose(None) | {self.threshold: threshold}

    def _pick(self, _: Values, event: gr.EventData) -> Values:
        return self._open(self.studio.library.named(event.handle))

    def _mark(self, now: Values, event: gr.EventData) -> Values:
        sheet = self.studio.editor.sheet(event.ticket)
        self.studio.editor.mark(sheet, Mark(**event.mark), now[self.classes])
        return self._show(sheet.name, sheet)

    def _add(self, now: Values) -> Values:
        self.studio.editor.commit(labels := self.studio.project.labels.with_class(now[self.name]))
        if labels.shown:
            gr.Info("If images that you have labelled show the new class, mark it there too.")
        return self._reopen(now) | self._choose(labels.classes[-1]) | {self.name: ""}

    def _rename(self, now: Values) -> Values:
        before, old = self.studio.project.labels, self._chosen(now)
        self.studio.editor.commit(labels := before.renamed(old, now[self.name]))
        new = labels.classes[before.classes.index(old)]
        return self._reopen(now) | self._choose(new) | {self.name: ""}

    def _delete(self, now: Values) -> Values:
        self.studio.editor.commit(self.studio.project.labels.without_class(self._chosen(now)))
        return self._reopen(now) | self._choose(None)

    def _accept(self, now: Values) -> Values:
        self.studio.editor.accept(self._sheet(now))
        return self._next()

    def _absent(self, now: Values) -> Values:
        self.studio.editor.clear(self._sheet(now))
        return self._next()

    def _skip(self, now: Values) -> Values:
        self.studio.editor.skip(self._image(now))
        return self._next()

    def _undo(self, now: Values) -> Values:
        name = self.studio.editor.undo() or self._image(now)
        return self._open(name) | self._choose(now[self.classes])

    def _clear(self, now: Values) -> Values:
        self.studio.editor.clear(sheet := self._sheet(now), self._chosen(now))
        return self._show(sheet.name, sheet)

    def _unlabel(self, now: Values) -> Values:
        self.studio.editor.unlabel(self._image(now))
        return self._reopen(now)

    def _move_threshold(self, now: Values) -> Values:
        if now[self.threshold] is None:  # its field is empty while the user types
            return gr.skip()
        self.studio.set_threshold(now[self.threshold])
        return self._reopen(now)

    def _export(self, now: Values) -> Values:
        self.studio.exports.masks(now[self.keeps])
        return gr.skip()

    def _fit(self, _: Values) -> Values:
        self.studio.exports.model()
        return gr.skip()

    def _browse(self, now: Values, step: int | None = 0) -> Values:
        """Draw the grid ``step`` pages on, or with None its first page."""
        seen = self.studio.ranking.revision
        grid = self.studio.grid(now[self.view], 0 if step is None else now[self.page] + step)
        shown = {self.grid: grid_html(grid, now[self.view]), self.page: grid.page, self.seen: seen}
        return shown | {self.status: status_html(self.studio), self.timer: gr.update(active=True)}

    def _poll(self, now: Values) -> Values:
        """Follow the background's work, and stop asking when there is none."""
        is_busy, ranking = self.studio.is_busy, self.studio.ranking
        if now[self.seen] != ranking.revision and not ranking.failure:
            return self._browse(now)
        return {self.status: status_html(self.studio), self.timer: gr.update(active=is_busy)}

    def _image(self, now: Values) -> str:
        return self.studio.library.named(now[self.handle])

    def _sheet(self, now: Values) -> Sheet:
        return self.studio.editor.sheet(now[self.ticket])

    def _chosen(self, now: Values) -> str:
        return self.studio.editor.checked_class(now[self.classes])

    def _choose(self, name: str | None) -> Values:
        classes = self.studio.project.labels.classes
        chosen = name if name in classes else next(iter(classes), None)
        return {self.classes: gr.update(choices=list(classes), value=chosen)}

    def _next(self) -> Values:
        if names := self.studio.editor.to_review():
            return self._open(names[0])
        gr.Info("Every image is labelled.")
        return self._open(self.studio.editor.last or self.studio.library.names[0])

    def _reopen(self, now: Values) -> Values:
        """A quick user may add a class before the first image has arrived."""
        return self._open(self._image(now)) if now[self.handle] else self._next()

    def _open(self, name: str) -> Values:
        try:
            return self._show(name, self.studio.editor.open(name))
        except ValueError as error:
            return self._show(name, str(error))

    def _show(self, name: str, sheet: Sheet | str) -> Values:
        value = canvas_value(self.studio, name, sheet)
        named = {self.handle: value["handle"], self.ticket: value["ticket"]}
        return {self.canvas: gr.update(value=value), **named}


async def _hold_stream() -> AsyncIterator[None]:
    """Run as long as the tab is open.

    Gradio closes a tab's stream of results when nothing runs, and loses an event that starts then.
    """
    while True:
        yield
        await asyncio.sleep(2)


def _told(handler: Callable[..., Values]) -> Callable[..., Values]:
    """Show what the user can fix as a message. Gradio takes its messages as HTML."""

    @wraps(handler)
    def told(*args: Any) -> Values:
        try:
            return handler(*args)
        except (ValueError, OSError) as error:
            gr.Warning(as_html(str(error)))
            return gr.skip()

    return told


def _button(text: str, **options: Any) -> gr.Button:
    return gr.Button(text, size="md", scale=0, min_width=0, **options)


def _asset(name: str) -> str:
    return (_HERE / name).read_text("utf-8")
