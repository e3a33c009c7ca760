"""What follows from a config's ``fold``."""

from pathlib import Path

from mmengine import Config

from mmext.config.sections import sections
from mmext.engine.settings import placing


@placing
def place_fold(cfg: Config) -> None:
    """Give each fold its own default work directory, and fill ``{fold}`` in the model's paths."""
    if "fold" not in cfg.get("linked", {}):
        return
    if cfg.filename and Path(cfg.get("work_dir", "")) == Path("work_dirs", Path(cfg.filename).stem):
        cfg.work_dir = str(Path(cfg.work_dir, f"fold{cfg.fold}"))
    for section in sections(cfg.get("model")):
        for key, value in section.items():
            if isinstance(value, str):
                section[key] = value.replace("{fold}", str(cfg.fold))
