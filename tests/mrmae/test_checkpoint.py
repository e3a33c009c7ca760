import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.testing import assert_close

from mmext.io.weights import WeightMismatchError, read_weights
from mmext_mrmae import load_backbone
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.models import ConvViTBackbone as ConvMAE
from tests.helpers import GOLDEN, assert_same_tensors, run_script
from tests.mrmae.small import ARCH


@pytest.fixture
def save(tmp_path):
    def write(state, prefix="backbone."):
        torch.save({"state_dict": {prefix + k: v for k, v in state.items()}}, tmp_path / "a.pth")
        return tmp_path / "a.pth"

    return write


def initialised(path, arch=ARCH, img_size=224, **init):
    backbone = ConvMAE(arch, img_size, init_cfg=dict(type="Pretrained", checkpoint=path, **init))
    backbone.init_weights()
    return backbone


@pytest.mark.parametrize(
    "arch", [{**ARCH, "strides": (4, 4, 2), "mlp_ratios": (8, 2.5, 4)}, "vit-tiny"]
)
def test_load_backbone_infers_sizes_heads_and_grid(arch, tmp_path):
    original = ConvViT(arch, img_size=(64, 160))
    save_file(original.state_dict(), tmp_path / "a.safetensors")
    loaded = load_backbone(tmp_path / "a.safetensors")
    assert (loaded.arch, loaded.grid, loaded.training) == (original.arch, original.grid, False)
    assert_same_tensors(loaded.state_dict(), original.state_dict())


def test_the_authors_head_count_can_be_overridden():
    assert load_backbone(GOLDEN / "convmae.pth").arch.num_heads == 1
    assert load_backbone(GOLDEN / "convmae.pth", num_heads=4).arch.num_heads == 4


def test_the_authors_file_initialises_the_registered_backbone():
    arch = dict(widths=(16, 24, 64), depths=(2, 2, 2), num_heads=1)
    path = GOLDEN / "convmae.pth"
    assert_same_tensors(initialised(path, arch).state_dict(), load_backbone(path).state_dict())


def test_a_training_checkpoint_loads_without_any_toolbox(pretrained):
    code = (
        f"import sys, mmext_mrmae; print(mmext_mrmae.load_backbone({str(pretrained)!r}).grid, "
        "[name for name in ('mmengine', 'mmcv', 'mmpretrain') if name in sys.modules])"
    )
    assert "(6, 6) []" in run_script("-c", code)


@pytest.mark.parametrize("size", [(224, 224), (512, 512), (256, 128)])
def test_the_position_table_is_resized_not_regenerated(size, save):
    state = ConvViT(ARCH).state_dict()
    table = state["pos_embed"] = torch.randn(1, 196, 16)
    backbone = initialised(save(state), img_size=size)
    if size == (224, 224):
        assert torch.equal(backbone.pos_embed, table)
    maps = F.interpolate(table.mT.view(1, 16, 14, 14), [s // 16 for s in size], mode="bicubic")
    assert_close(backbone.pos_embed.data, maps.flatten(2).mT)
    assert load_backbone(save(backbone.state_dict())).grid == backbone.grid


def test_a_wrong_prefix_stops_and_names_the_right_one(save):
    path = save(ConvViT(ARCH).state_dict(), "student.encoder.")
    with pytest.raises(WeightMismatchError, match=r"likely prefix is 'student\.encoder\.'"):
        initialised(path, prefix="backbone.")
    assert torch.equal(initialised(path).pos_embed, read_weights(path)["student.encoder.pos_embed"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(depths=(1, 2, 2)), r"Not in the file: blocks3\.2\.norm1\.weight"),
        (dict(depths=(1, 2, 4)), r"Not in the model: blocks3\.3\."),
        (dict(widths=(8, 12, 32)), "size mismatch for pos_embed"),
        (dict(num_heads=4), "for 4 attention heads"),
    ],
)
def test_other_sizes_stop_the_load(change, cause, save):
    with pytest.raises(WeightMismatchError, match=cause):
        initialised(save(ConvViT({**ARCH, **change}).state_dict()))


def test_another_network_or_a_later_format_is_refused(save):
    with pytest.raises(WeightMismatchError, match=r"no ConvMAE backbone.*backbone\.weight"):
        load_backbone(save(torch.nn.Linear(2, 2).state_dict()))
    state = ConvViT(ARCH).state_dict()
    state["layout"][0] = 2
    with pytest.raises(WeightMismatchError, match="format version 2"):
        load_backbone(save(state))
