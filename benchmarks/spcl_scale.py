"""Time and peak memory of SpCL's pseudo-labels and evaluation, on generated features.

Each measurement runs in a fresh process, so the peak includes Python, torch and the features.
"""

import time
from collections.abc import Callable
from typing import Any

import torch
import typer
from torch import Tensor
from torch.nn import functional as F

from benchmarks import dense_spcl
from benchmarks.measure import describe_machine, in_fresh_process, peak_gb
from mmext_spcl import evaluate_retrieval, pseudo_labels
from mmext_spcl.core.neighbours import nearest_neighbours

app = typer.Typer(add_completion=False)


def make_features(count: int, width: int, per_identity: int = 17) -> tuple[Tensor, Tensor]:
    """Unit features of identities that partly overlap, with Market-1501's images per identity."""
    torch.manual_seed(0)
    identities = torch.randint(count // per_identity, (count,))
    latent = torch.randn(count // per_identity, 32)[identities] + 0.75 * torch.randn(count, 32)
    features = latent @ torch.linalg.qr(torch.randn(width, 32)).Q.T
    return F.normalize(features, out=features), identities


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _label(kind: str, count: int, width: int, device: str) -> tuple[float, float, Any]:
    features = make_features(count, width)[0].to(device)
    run: Callable[[Tensor], Any] = {
        "dense": lambda x: dense_spcl.pseudo_labels(x.cpu())[0],
        "search": lambda x: nearest_neighbours(x, 30)[:0],
        "ours": lambda x: pseudo_labels(x).labels.cpu().numpy(),
    }[kind]
    run(features[:200])  # loads or compiles the kernels, which a run does once
    seconds, labels = _timed(lambda: run(features))
    return seconds, peak_gb(), labels


def _evaluate(queries: int, gallery: int, width: int, device: str) -> tuple[float, float, Any]:
    features, identities = make_features(queries + gallery, width, per_identity=30)
    cameras = torch.randint(15, (queries + gallery,))
    parts = [
        p for x in (features, identities, cameras) for p in x.to(device).tensor_split([queries])
    ]
    seconds, scores = _timed(lambda: evaluate_retrieval(*parts))
    return seconds, peak_gb(), scores["mAP"]


@app.command()
def compare(count: int = 12_936, width: int = 2048, rounds: int = 3, device: str = "cpu") -> None:
    """Pseudo-labels beside the dense baseline, in turn."""
    print(f"{count} x {width}; {describe_machine(device)}")
    for _ in range(rounds):
        dense, ours = (
            in_fresh_process(_label, kind, count, width, device) for kind in ("dense", "ours")
        )
        same = dense_spcl.same_partition(dense[2], ours[2])
        print(
            f"dense {dense[0]:.1f} s, {dense[1]:.2f} GB; ours {ours[0]:.1f} s, {ours[1]:.2f} GB; "
            f"{dense[0] / ours[0]:.1f}x; same partition: {same}"
        )


@app.command()
def grow(counts: list[int], width: int = 256, split: bool = True, device: str = "cpu") -> None:
    """Pseudo-labels at each size. --split also times the neighbour search alone."""
    print(describe_machine(device))
    for count in counts:
        seconds, peak, _ = in_fresh_process(_label, "ours", count, width, device)
        search = in_fresh_process(_label, "search", count, width, device)[0] if split else None
        rest = "" if search is None else f" ({seconds - search:.1f} s after the search)"
        print(f"{count} x {width}: {seconds:.1f} s{rest}, {peak:.2f} GB", flush=True)


@app.command()
def evaluate(
    queries: int = 11_659, gallery: int = 82_161, width: int = 2048, device: str = "cpu"
) -> None:
    """Evaluation, by default at MSMT17's size."""
    print(describe_machine(device))
    seconds, peak, _ = in_fresh_process(_evaluate, queries, gallery, width, device)
    print(f"{queries} x {gallery} x {width}: {seconds:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    app()
