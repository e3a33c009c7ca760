"""``mmext studio``."""

import errno
import os
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from mmext.data.files import find_images, has_images
from mmext.messages import StackError
from mmext_app.options import (
    OneDevice,
    Overrides,
    TakesOverrides,
    check_device,
    loading,
    parsed_overrides,
)

app = typer.Typer()

_PORT = 7860
_LEAST_TILE = 32
_WEIGHTS = "model.backbone.pretrained"


@app.command(cls=TakesOverrides)
def studio(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="Your images. It is only read.")
    ],
    work_dir: Annotated[
        Path | None,
        typer.Option(
            help="Keeps the labels, features and exports. Default: work_dirs/studio_NAME."
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On this machine's loopback; 0 is any free one.")
    ] = _PORT,
    size: Annotated[
        int | None, typer.Option(help="The model sees about this many pixels a side.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="A timm or open_clip model. Default: DINOv2-S.")
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(help="A tile's side in pixels, or 0 for none. Default: by your labels."),
    ] = None,
    sam: Annotated[
        str | None,
        typer.Option(help="SAM 2.1 weights for boxes and clicks: a hub name or a folder."),
    ] = None,
    no_sam: Annotated[
        bool, typer.Option("--no-sam", help="Do without SAM, although it is installed.")
    ] = False,
    overrides: Overrides = None,
    device: OneDevice = None,
) -> None:
    """Label images in your browser: draw on one, and see masks on all.

    Example: mmext studio photos
    """
    work_dir = work_dir or Path("work_dirs", f"studio_{folder.resolve().name}")
    settings = parsed_overrides(overrides)
    _check(folder, work_dir, tile, settings)
    check_device(device)
    options: dict[str, Any] = dict(size=size, backbone=backbone, tile=tile, device=device)
    options |= dict(sam=not no_sam and (sam or True), overrides=settings)
    with _listen(port) as listener:
        print("Loading the model…", flush=True)
        # Gradio reads these on import. Its usual folder may belong to another user.
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
        os.environ["GRADIO_TEMP_DIR"] = str(work_dir.absolute() / ".gradio")
        with loading():
            from mmext_app.studio.server import serve
            from mmext_app.studio.studio import open_studio

        with open_studio(folder, work_dir, **options) as session:
            print(f"Your labels are saved in {session.project.file.parent}. Ctrl-C stops.")
            serve(session, listener, lambda url: print(f"Open {url}", flush=True))


def _check(folder: Path, work_dir: Path, tile: int | None, settings: dict[str, Any]) -> None:
    if not find_spec("gradio"):
        raise StackError("mmext studio needs Gradio. Run: pip install 'gradio>=6.30,<7'")
    if tile and tile < _LEAST_TILE:
        raise ValueError(f"--tile is in pixels: 0, or at least {_LEAST_TILE}; got {tile}.")
    # A head has no features to keep, and other changes to the model would outdate the kept ones.
    if keys := [key for key in settings if key.startswith("model") and key != _WEIGHTS]:
        raise ValueError(f"The studio takes no {keys[0]}. Choose its model with --backbone.")
    if not has_images(folder):
        find_images(folder)  # raises, and names the formats
    images, own = folder.resolve(), work_dir.resolve()
    if own.is_relative_to(images) or images.is_relative_to(own):
        raise ValueError(
            f"The work directory {work_dir} would mix with your images. Start from another "
            f"folder, or give one such as: --work-dir {images}_studio"
        )


def _listen(port: int) -> socket.socket:
    """Take the port first, so that a busy one shows before anything loads."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise OSError(
            f"Port {port} is in use, perhaps by another studio. Give another --port, or --port 0 "
            "for any free one."
        ) from None
