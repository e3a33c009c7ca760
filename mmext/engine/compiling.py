"""Compiling a model's blocks from outside, so that the model itself stays plain.

mmengine would compile the whole training step. That takes minutes, breaks at each Python value,
and runs no faster than compiled blocks.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from mmext.messages import first_line

Region = tuple[nn.Module, str]
"""A module and the name of one of its methods."""

_SECONDS_PER_KIND = 15  # ViT-B, ConvMAE-B and ResNet-50 with a cold cache, on an H100's host
_logger = logging.getLogger(__name__)


def regions(module: nn.Module) -> list[Region]:
    """Return what to compile: the ``forward`` of the innermost repeated blocks.

    A module with a method ``compiled_regions`` chooses for itself and everything below it.
    """
    if choose := getattr(type(module), "compiled_regions", None):
        return [*choose(module)]
    lists = nn.ModuleList | nn.Sequential
    found: list[Region] = []
    for child in module.children():
        is_block = (
            isinstance(module, lists)
            and not (isinstance(child, lists) or hasattr(type(child), "compiled_regions"))
            and [*child.children()]
        )
        found += regions(child) or ([(child, "forward")] if is_block else [])
    return found


def compile_seconds(parts: list[Region]) -> float:
    """Estimate how long compiling takes. Blocks of one type and size share their code."""
    kinds = {(type(m), name, *(p.shape for p in m.parameters())) for m, name in parts}
    return _SECONDS_PER_KIND * len(kinds)


@contextmanager
def replaced(module: nn.Module, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Give one module another method for a while. A copy made meanwhile would call the original."""
    attributes = vars(module)
    own = attributes.get(name)
    attributes[name] = function
    try:
        yield
    finally:
        if own is None:
            del attributes[name]
        else:
            attributes[name] = own


class Compiled:
    """The compiled forms of ``parts``, which the model uses only within ``installed``.

    Attributes:
        has_failed: The compiler has raised an error, so the plain methods run from then on.
    """

    def __init__(self, parts: list[Region], options: Mapping[str, Any]) -> None:
        from torch._dynamo import config

        # Blocks share their code, and past this many variants of it torch silently stops compiling.
        config.cache_size_limit = max(config.cache_size_limit, 4 * len(parts))
        self.has_failed = False
        # torch would take the blocks' different sizes for dynamic ones, on which Inductor can fail.
        options = {"dynamic": False, **options}
        self._methods = {(m, name): self._compile(getattr(m, name), options) for m, name in parts}

    def __len__(self) -> int:
        return len(self._methods)

    def _compile(self, plain: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
        compiled = torch.compile(plain, **options)

        def run(*args: Any, **kwargs: Any) -> Any:
            # The step goes on either way: other processes may be waiting for its features.
            if not self.has_failed:
                try:
                    return compiled(*args, **kwargs)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self.has_failed = True
                    _logger.warning(f"The compiler has failed: {first_line(error)}")
            return plain(*args, **kwargs)

        return run

    def installed(self) -> AbstractContextManager[Any]:
        """Return a context for a forward pass and its backward pass, which may redo a block."""
        from torch._dynamo import config as dynamo
        from torch._inductor import config as inductor

        stack = ExitStack()
        stack.enter_context(dynamo.patch(optimize_ddp=False))  # a block is too small to split
        stack.enter_context(inductor.patch(fallback_random=True))  # the plain step's draws
        for (module, name), method in self._methods.items():
            stack.enter_context(replaced(module, name, method))
        return stack
