import os

import pytest
import torch
from torch import nn

from mmext.io.weights import WeightMismatchError, load_weights, read_weights


def test_a_pickled_call_is_refused_and_not_made(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": {}, "extra": MakesFolder()}, tmp_path / "a.pth")
    with pytest.raises(ValueError, match="mkdir, which is unsafe to load"):
        read_weights(tmp_path / "a.pth")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("length", [0, 20, 900])
def test_a_cut_off_file_is_named(tmp_path, length):
    path = tmp_path / "a.pth"
    torch.save(nn.Linear(9, 9).state_dict(), path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"a\.pth: it is damaged"):
        read_weights(path)


def test_a_moved_work_directory_finds_its_own_checkpoint(tmp_path):
    torch.save({"state_dict": {"module.w": torch.ones(1)}}, tmp_path / "epoch_2.pth")
    (tmp_path / "last_checkpoint").write_text("/old/place/epoch_2.pth")
    assert read_weights(tmp_path) == {"w": torch.ones(1)}


def test_a_mismatch_suggests_the_prefix_in_both_directions():
    inner = nn.Linear(2, 2)
    outer = nn.ModuleDict(dict(backbone=inner))
    with pytest.raises(WeightMismatchError, match=r"carry the prefix 'backbone\.'"):
        load_weights(inner, outer.state_dict(), "file")
    with pytest.raises(WeightMismatchError, match=r"lack the prefix 'backbone\.'"):
        load_weights(outer, inner.state_dict(), "file")
