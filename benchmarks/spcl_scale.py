"""Time and peak memory of SpCL's pseudo-labels and evaluation, on generated features.

Each measurement runs in a fresh process, so the peak includes Python, torch and the features.
"""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
import typer
from sklearn.metrics import adjusted_rand_score
from torch import Tensor
from torch.nn import functional as F

from benchmarks import measure, reference_spcl
from benchmarks.measure import describe_machine, in_fresh_process, peak_gb, ratio
from mmext.cores import host_cores
from mmext_spcl import evaluate_retrieval, pseudo_labels
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.neighbours import nearest_neighbours

app = typer.Typer(add_completion=False)


def make_features(count: int, width: int, per_identity: int = 17) -> tuple[Tensor, Tensor]:
    """Unit features of identities that partly overlap, with Market-1501's images per identity."""
    torch.manual_seed(0)
    identities = torch.randint(count // per_identity, (count,))
    latent = torch.randn(count // per_identity, 32)[identities] + 0.75 * torch.randn(count, 32)
    features = latent @ torch.linalg.qr(torch.randn(width, 32)).Q.T
    return F.normalize(features, out=features), identities


def make_copies(
    count: int, width: int, sets: int = 1, noise: float = 0, spread: float = 0
) -> Tensor:
    """Ordinary features, all but the first 200 of which are copies of ``sets`` further rows.

    Args:
        noise: The typical length of what is added to a copy.
        spread: How much the logarithm of that length varies. The cleanest copies are then the
            nearest neighbours of all others, as in a video.
    """
    features = make_features(count, width)[0]
    originals = F.normalize(torch.randn(sets, width))
    for part in features[200:].split(sets * 64):  # in place, to keep the peak that of the rows
        lengths = noise * (spread * torch.randn(len(part), 1)).exp()
        part.normal_().mul_(lengths / width**0.5)
        part += originals[torch.arange(len(part)) % sets]
    return F.normalize(features, out=features)


def pseudo_label_seconds(device: str, count: int = 100_000, width: int = 2048) -> dict[str, float]:
    """Time the ``search``, ``all`` of the pseudo-labels, and the same with ``cameras``."""
    features = make_features(count, width)[0].to(device)
    cameras = torch.randint(6, (count,))
    jobs: dict[str, Callable[[int], Any]] = dict(
        search=lambda rows: nearest_neighbours(features[:rows], 30),
        all=lambda rows: pseudo_labels(features[:rows]),
        cameras=lambda rows: pseudo_labels(
            features[:rows], cameras=cameras[:rows], camera_aware=True, centre_cameras=True
        ),
    )
    for job in jobs.values():
        job(200)  # loads or compiles the kernels, which a run does once
    return {name: measure.seconds(job, count) for name, job in jobs.items()}


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _label(
    kind: str, count: int, width: int, device: str, repeats: dict[str, Any] | None = None
) -> tuple[float, float, Any]:
    features = make_copies(count, width, **repeats) if repeats else make_features(count, width)[0]
    features = features.to(device)
    run: Callable[[Tensor], Any] = {
        "reference": lambda x: reference_spcl.pseudo_labels(x)[0],
        "search": lambda x: nearest_neighbours(x, 30)[:0],
        "ours": lambda x: pseudo_labels(x).labels.cpu().numpy(),
        "faiss": lambda x: pseudo_labels(x, approximate=True).labels.cpu().numpy(),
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
    """Pseudo-labels beside the reference, in turn."""
    print(f"{count} x {width}; {describe_machine(device)}")
    kinds = ("reference", "ours")
    runs = [
        [in_fresh_process(_label, k, count, width, device) for k in kinds] for _ in range(rounds)
    ]
    times = [[run[i][0] for run in runs] for i in (0, 1)]
    print("\n| Pseudo-labels | Seconds | Speed-up (range) | GB |\n|---|---|---|---|")
    for kind, own, (_, peak, _) in zip(kinds, times, runs[0], strict=True):
        print(f"| {kind} | {median(own):.1f} | {ratio(times[0], own)} | {peak:.2f} |")
    print(f"\nSame partition: {reference_spcl.same_partition(runs[0][0][2], runs[0][1][2])}")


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
def serial(count: int = 100_000, cameras: int = 0) -> None:
    """CPU seconds after the search, and how many of them no thread shares.

    The features are narrow, which leaves out the work that a GPU does.
    """
    features, numbers = make_features(count, 32)[0], torch.arange(count) % max(cameras, 1)
    clustering, searching = Clustering(camera_aware=True), np.zeros(2)

    def clocks() -> np.ndarray:
        return np.array([time.process_time(), time.thread_time()])

    def search(*args: Any) -> np.ndarray:
        start, nearest = clocks(), nearest_neighbours(*args)
        searching[:] += clocks() - start
        return nearest

    pseudo_labels(features[:200], cameras=numbers[:200], camera_aware=True)
    start = clocks()
    clustering.labels(clustering.neighbourhoods(features, numbers, lambda _: search), [0.6])
    total, alone = clocks() - start - searching
    print(f"{count} rows, {host_cores()} cores: {total:.2f} s, of which {alone:.2f} s", end=" ")
    print(f"({alone / total:.1%}) are in the main thread")


@app.command()
def approximate(counts: list[int], width: int = 256, exact_up_to: int = 400_000) -> None:
    """Pseudo-labels through faiss, and their adjusted Rand index against the exact ones."""
    print(describe_machine("cpu"))
    print("\n| Rows | faiss | Exact | Agreement |\n|---|---|---|---|")
    for count in counts:
        kinds = ("faiss", "ours")[: 1 + (count <= exact_up_to)]
        runs = [in_fresh_process(_label, kind, count, width, "cpu") for kind in kinds]
        cells = [f"{seconds:.0f} s, {peak:.2f} GB" for seconds, peak, _ in runs]
        cells += [f"{adjusted_rand_score(runs[0][2], runs[1][2]):.3f}"] if runs[1:] else ["", ""]
        print(f"| {count} | {' | '.join(cells)} |", flush=True)


@app.command()
def copies(count: int = 100_000, width: int = 256, device: str = "cpu") -> None:
    """Pseudo-labels of repeated rows, beside those of as many ordinary ones."""
    print(f"{count} x {width}; {describe_machine(device)}")
    print("\n| Rows | Seconds | GB |\n|---|---|---|")
    for name, settings in {
        "ordinary": None,
        "copies of one row": dict(sets=1),
        "the same, with rounding noise": dict(noise=1e-3),
        "20 copies of each row": dict(sets=count // 20),
        "200 copies of each row": dict(sets=count // 200),
        "one row with uneven noise": dict(noise=0.1, spread=0.3),
    }.items():
        seconds, peak, _ = in_fresh_process(_label, "ours", count, width, device, settings)
        print(f"| {name} | {seconds:.1f} | {peak:.2f} |", flush=True)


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
