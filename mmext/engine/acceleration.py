"""The ``accelerate`` setting: which means of speeding up training a config asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Choice = bool | Literal["auto"]


@dataclass(frozen=True)
class Acceleration:
    """Each means is False, ``"auto"`` to use it where it pays, or True wherever it can work.

    Attributes:
        channels_last: Hand images to our models with the channels last in memory.
        compile: Compile the model's blocks.
        feed: Decode and augment images on the device.
        fused: Merge the optimiser's equal groups, and use Adam's fused kernel.
        graph: Replay the forward and backward pass as a CUDA graph.
        tf32: Multiply fp32 matrices in TF32 within a step.
        compile_options: For ``torch.compile``.
    """

    channels_last: Choice = False
    compile: Choice = False
    feed: Choice = False
    fused: Choice = False
    graph: Choice = False
    tf32: Choice = False
    compile_options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, cfg: Mapping[str, Any], device: str) -> "Acceleration":
        """Read a config's ``accelerate``, and mmengine's ``compile``, for a type of device."""
        names = [each.name for each in fields(cls) if each.name != "compile_options"]
        setting, options = cfg.get("accelerate", "auto"), cfg.get("compile")
        given = dict(setting) if isinstance(setting, Mapping) else {}
        if unknown := given.keys() - names:
            raise ValueError(f"accelerate has no {min(unknown)}; it has {', '.join(names)}.")
        for value in given.values() if isinstance(setting, Mapping) else [setting]:
            if value not in ("auto", True, False):
                raise ValueError(
                    f"accelerate and its parts are auto, True or False; got {value!r}."
                )
        if options and not (options is True or isinstance(options, Mapping)):
            raise ValueError(f"compile must be True or torch.compile's options; got {options!r}.")

        is_on = device == "cuda" if setting == "auto" or isinstance(setting, Mapping) else setting
        chosen: dict[str, Any] = dict.fromkeys(names, "auto" if is_on else False)
        if options is not None:
            chosen["compile"] = options is not False
        chosen |= {name: bool(value) for name, value in given.items() if value != "auto"}
        return cls(**chosen, compile_options=options if isinstance(options, Mapping) else {})
