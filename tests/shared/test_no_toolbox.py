"""Inference with only the declared dependencies, and that it gives what the toolboxes give."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import timm
import torch
from mmengine import Config, DictAction
from mmengine.registry import MODELS, TRANSFORMS, DefaultScope
from packaging.requirements import Requirement
from PIL import Image
from torch.testing import assert_close

import mmext_mrmae.plugin  # noqa: F401
import mmext_spcl.plugin  # noqa: F401
from mmext.backbones.blank import blank_weights
from mmext.config.overrides import parse_overrides
from mmext.inference import Builder, preprocessing
from mmext.io.checkpoints import read_checkpoint, stored_config
from mmext.io.shipped import shipped_configs
from mmext_mrmae.apis import FeatureInferencer
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.core.norms import group_batch_norms, source_domain
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.backbones import FewShotResNet
from mmext_svf.core.heads import Baseline
from mmext_svf.core.segmentor import Segmentor
from tests.helpers import REPO, load_config
from tests.mrmae.small import ARCH, VIT_SIZES
from tests.svf import small as svf

RUN_EACH = """
import importlib.util, json, sys
from mmext_app.main import app
assert not any(map(importlib.util.find_spec, "mmcv mmdet mmengine mmpretrain mmseg".split()))
for line in json.loads(sys.argv[1]):
    try:
        assert not app(line.split(), standalone_mode=False)
    except RuntimeError as error:
        print("refused:", error)
    print("slow:", [name for name in ("matplotlib", "numba", "sklearn") if name in sys.modules])
"""


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The small runs of the first release, and a support of the few-shot one."""
    shutil.unpack_archive(REPO / "tests/released/release.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    image = min(Path("labelled/images/val").iterdir())
    mask = np.asarray(Image.open(f"labelled/masks/val/{image.stem}.png")) > 0
    Image.fromarray(mask).save("mask.png")
    return image


@pytest.fixture
def own(released):
    """The re-ID run, whose backbone is mmpretrain's, as a checkpoint with one of ours."""
    cfg = Config(stored_config(read_checkpoint("spcl")))
    cfg.model.backbone = dict(type="mmpretrain.ConvMAE", arch=ARCH, img_size=32, out_indices=-1)
    cfg.model.neck.pop("in_channels")
    cfg.dump("own.py")
    with DefaultScope.overwrite_default_scope("mmdet"):
        state = MODELS.build(cfg.model).state_dict()
    torch.save(dict(state_dict=state, meta=dict(cfg=cfg.pretty_text)), "own.pth")
    return "own.pth"


def link_declared_dependencies(folder):
    """Fill ``folder`` with what ``pip install .`` brings, as links to the installed packages."""
    listed = re.search(r"\ndependencies = \[(.*?)\n\]", (REPO / "pyproject.toml").read_text(), re.S)
    providers = metadata.packages_distributions()
    wanted = [*map(Requirement, re.findall(r'"(.+)"', listed[1]))]
    found = {}
    for requirement in wanted:  # it grows
        with suppress(metadata.PackageNotFoundError):  # conda's torch names libraries that it holds
            if (own := metadata.distribution(requirement.name)).name not in found:
                found[own.name] = own
                more = map(Requirement, own.requires or ())
                wanted += [r for r in more if not r.marker or r.marker.evaluate(dict(extra=""))]
    names = {name for name, owners in providers.items() if found.keys() & owners}
    names |= {path.parts[0] for own in found.values() for path in own.files or ()}
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if names & {path.name, path.name.partition(".")[0]} and path.name != "__pycache__":
            (folder / path.name).symlink_to(path)


def test_the_commands_run_with_only_the_declared_dependencies(released, own, tmp_path_factory):
    link_declared_dependencies(packages := tmp_path_factory.mktemp("packages"))
    vit = timm.create_model("vit_small_patch14_reg4_dinov2", **VIT_SIZES)
    torch.save(vit.state_dict(), "vit.pth")
    small = {f"model.backbone.{key}": value for key, value in VIT_SIZES.items()}
    small |= {"model.backbone.pretrained": "vit.pth", "size": 56}
    options = " ".join(f"{key}={value}" for key, value in small.items())
    support = f"{released} --image {released} --mask mask.png --device cpu"
    lines = [
        "embed mrmae crops --out mrmae-bare --device cpu",
        "embed classifier crops --out classifier-bare --device cpu",
        "reconstruct mrmae crops/0/0.png --out drawn",
        f"convert {own} own.safetensors",
        "embed own.safetensors crops --out own-bare --device cpu",
        f"search {own} crops/0/0.png crops --out found --cfg-options model.test_domain=source",
        f"segment svf {support} --out svf-bare",
        f"segment {support} --out ridge-bare --cfg-options {options} model.decode_head.share=0.55",
        f"segment {support} --out matched-bare --cfg-options {options}",
        "embed spcl crops",
        f"cluster {own} crops --out groups --cfg-options default_hooks.memory.k1=4",
    ]
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(map(str, (packages, REPO))))
    command = [sys.executable, "-S", "-c", RUN_EACH, json.dumps(lines)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert re.findall("slow: (.*)", done.stdout) == ["[]"] * (len(lines) - 1) + ["['numba']"]
    (refusal,) = re.findall("refused: (.*)", done.stdout)
    assert re.match(r"The model has a mmpretrain\.ResNet.*needs mmengine", refusal)

    for name in ("mrmae", "classifier"):
        old, new = (np.load(f"{name}-{end}/features.npz") for end in ("features", "bare"))
        np.testing.assert_allclose(new["features"], old["features"], atol=1e-4)
    through_mmdet = ReIDInferencer(own, "own.py", "cpu")("crops")
    np.testing.assert_array_equal(np.load("own-bare/features.npz")["features"], through_mmdet)
    assert Path("found/results.csv").is_file()
    assert Path("groups/clusters.csv").is_file()
    ridge = shipped_configs()["ridge_dinov2-s_own"]
    for name, through_mmseg in dict(
        svf=FewShotInferencer("svf", next(Path("svf").glob("*.py")), "cpu"),
        ridge=FewShotInferencer(None, ridge, "cpu", small),
        matched=FewShotInferencer(None, None, "cpu", small),
    ).items():
        (expected,) = through_mmseg(released, dict(a=[(released, "mask.png")]))
        found = Image.open(f"{name}-bare/masks/{released.stem}.png")
        np.testing.assert_array_equal(found, expected)
        assert name == "svf" or 0 < expected.mean() < 1


@pytest.mark.parametrize(
    "step",
    [
        dict(type="Resize", scale=(12, 20)),
        dict(type="Resize", scale=40, backend="pillow", interpolation="bicubic"),
        dict(type="ResizeEdge", scale=17, backend="pillow"),
        dict(type="ResizeEdge", scale=50, interpolation="bicubic"),
        dict(type="CenterCrop", crop_size=(10, 16)),
        dict(type="CenterCrop", crop_size=26),
    ],
)
def test_a_plain_step_gives_the_toolboxs_pixels(step):
    plain = Builder("mmpretrain", vars(preprocessing), True).build(step)
    theirs = TRANSFORMS.build(dict(step, _scope_="mmpretrain"))
    for shape in ((23, 37, 3), (37, 21, 3)):
        image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        np.testing.assert_array_equal(plain(dict(img=image))["img"], theirs(dict(img=image))["img"])


@pytest.mark.parametrize(
    "text", ["1", "1e-3", "tRue", "None", "a,b,", "[]", "(1,)", "'[a, (1, [2.5]), ()]'", "[[1],2]"]
)
def test_a_value_is_read_as_mmengine_reads_it(text):
    assert repr(parse_overrides([f"key={text}"])["key"]) == repr(DictAction._parse_iterable(text))


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.test_domian": "source"},
        {"model.backbone.img_siz": 64},
        {"model.loss.temperatur": 1},
        {"default_hooks.memory.camera_awre": False},
        {"test_dataloader.dataset.pipeline.1.scal": 32},
        {"value_rang": (0, 9)},
    ],
)
def test_a_slip_is_still_refused(own, overrides):
    with pytest.raises(ValueError, match="Did you mean"):
        ReIDInferencer(own, overrides=overrides)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.backbone.name", "hf-hub:timm/resnet18"),
        ("model.backbone.checkpoint", "file:///weights.pth"),
        ("model.backbone.type", "bait.ConvMAE"),
        ("model.loss.temperature", "own.pth"),
        ("model.neck._scope_", "bait"),
        ("test_dataloader.dataset.pipeline.1.backend", "os.mkdir('made')"),
    ],
)
def test_a_config_of_plain_types_is_vetted_too(own, key, value):
    checkpoint = read_checkpoint(own)
    cfg = Config(stored_config(checkpoint))
    cfg.merge_from_dict({key: value})
    checkpoint["meta"]["cfg"] = cfg.pretty_text
    with pytest.raises(ValueError, match=f"unsafe to build: .*{key.rpartition('.')[2]}="):
        ReIDInferencer(own, checkpoint=checkpoint)


def test_a_toolboxs_transform_goes_through_the_toolbox(released):
    steps = [
        dict(type="ResizeEdge", scale=32, edge="long"),
        dict(type="Pad", size=(32, 32)),
        dict(type="PackInputs"),
    ]
    checkpoint = read_checkpoint("classifier.safetensors")
    kept = literal_eval(checkpoint["meta"]["inference"])
    checkpoint["meta"]["inference"] = repr(dict(kept, pipeline=steps))
    padded = FeatureInferencer("classifier", checkpoint=checkpoint)
    checkpoint["meta"]["inference"] = repr(dict(kept, pipeline=steps[2:]))
    image = np.full((32, 32, 3), 200, np.uint8)
    image[16:] = 0
    assert_close(padded(image[:16]), FeatureInferencer("classifier", checkpoint=checkpoint)(image))


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        (FewShotInferencer, r"svf_.*_own"),
        (ReIDInferencer, r"spcl_.*_own"),
        (FeatureInferencer, r"(mrmae_)?convvit-.*(_folder|pre_8xb128-100e_in1k)"),
    ],
)
def test_shipped_configs_need_no_toolbox(kind, pattern, monkeypatch):
    """It stops short of the large networks, which the commands' test builds at a small size."""

    def stop(self, builder, parts, state):
        raise InterruptedError(type(builder).__name__)

    monkeypatch.setattr(kind, "_assemble", stop)
    paths = [path for name, path in shipped_configs().items() if re.fullmatch(pattern, name)]
    assert paths
    for path in paths:
        text = Config.fromfile(path).pretty_text
        checkpoint = dict(state_dict=dict(a=torch.ones(1)), meta=dict(cfg=text))
        with pytest.raises(InterruptedError, match=r"^Builder$"):
            kind("run", checkpoint=checkpoint)


def test_bam_gives_the_runners_logits_without_mmseg(scenes, resnet_file):
    config = "svf/own/svf_bam_r50-psp_1xb8-50e_own.py"
    cfg = load_config(config, svf.quick(config, scenes, resnet_file))
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model).eval()
    for backbone in (model.backbone, model.base_backbone):
        backbone.load_state_dict(torch.load(resnet_file))
    for weight in (*model.base_backbone.parameters(), model.decode_head.cls_merge.weight):
        weight.data += 0.1 * torch.rand_like(weight)
    checkpoint = dict(state_dict=model.state_dict(), meta=dict(cfg=cfg.pretty_text))
    plain = FewShotInferencer("bam", device="cpu", checkpoint=checkpoint).model
    assert type(plain.base_learner).__name__ == "BaseLearner"
    episode = torch.randn(2, 3, 57, 57), torch.randn(2, 1, 3, 57, 57), torch.ones(2, 1, 57, 57)
    assert_close(plain.encode_query(episode[0])[1], model.encode_query(episode[0])[1])
    assert_close(plain(*episode).logits, Segmentor.forward(model, *episode).logits)


def test_a_timm_model_without_layer4_needs_no_masked_stage():
    config = "svf/own/svf_baseline_r50-in1k_1xb8-50e_own.py"
    backbone = dict(type="PretrainedBackbone", name="test_convnext.r160_in1k", _delete_=True)
    cfg = load_config(config, {"model.backbone": backbone, "model.decode_head.channels": 8})
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model).eval()
        with pytest.raises(ValueError, match="no 'layer5'"):
            MODELS.build(dict(cfg.model, masked_stage="layer5"))
    checkpoint = dict(state_dict=model.state_dict(), meta=dict(cfg=cfg.pretty_text))
    plain = FewShotInferencer("run", device="cpu", checkpoint=checkpoint).model
    episode = torch.randn(1, 3, 65, 65), torch.randn(1, 1, 3, 65, 65), torch.ones(1, 1, 65, 65)
    assert_close(plain(*episode).logits, Segmentor.forward(model, *episode).logits)


def test_blank_weights_draw_no_random_numbers():
    before = torch.get_rng_state()
    with blank_weights():
        FewShotResNet(**svf.RESNET)
    assert torch.equal(torch.get_rng_state(), before)


def meeting_inside(layer, *calls):
    """Run the calls in threads, none of which passes ``layer`` until all have reached it."""
    barrier = Barrier(len(calls), timeout=60)

    def wait(*_):
        barrier.wait()

    with layer.register_forward_pre_hook(wait), ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


@pytest.fixture
def segmentor():
    backbone = FewShotResNet(**svf.RESNET, zero_init_last=False)
    return Segmentor(backbone, Baseline(backbone.channels, 8)).eval().requires_grad_(False)


def test_threads_keep_their_masks_to_themselves(segmentor):
    images, masks = torch.randn(1, 1, 3, 33, 33), torch.zeros(1, 1, 33, 33)
    masks[..., :16] = 1
    calls = (
        lambda: segmentor.encode_supports(images, masks).deep,
        lambda: segmentor.encode_supports(images, 1 - masks).deep,
        lambda: segmentor.encode_query(images[0])[0][-1],
    )
    assert_close(meeting_inside(segmentor.backbone.layer2, *calls), [call() for call in calls])


def test_a_compiled_backbone_masks_supports_and_not_queries(segmentor):
    images, masks = torch.randn(1, 1, 3, 33, 33), torch.zeros(1, 1, 33, 33)
    masks[..., :16] = 1

    def encoded():
        query = segmentor.encode_query(images[0])[0][-1]
        return query, [segmentor.encode_supports(images, m).deep for m in (masks, 1 - masks)]

    expected = encoded()
    segmentor.backbone = torch.compile(segmentor.backbone, backend="eager")
    assert_close(encoded(), expected)


def test_threads_keep_their_domain_to_themselves():
    net = torch.nn.Sequential(torch.nn.Identity(), torch.nn.BatchNorm1d(1))
    group_batch_norms(net.eval(), 2, domain_specific=True)
    net[1].source.bias.data += 1

    def embed(is_source):
        with source_domain(is_source):
            return net(torch.zeros(1, 1)).item()

    assert meeting_inside(net[0], lambda: embed(True), lambda: embed(False)) == [1, 0]
