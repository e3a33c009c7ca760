"""SpCL through the real Runner."""

import shutil

import numpy as np
import pytest
import timm
import torch
from mmengine.hooks import Hook
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.transforms import functional as vision

from mmext.data.images import read_image
from mmext.io.weights import WeightMismatchError, read_weights
from mmext_spcl import pseudo_labels
from mmext_spcl.core.memory import LEFT_OUT
from mmext_spcl.core.network import ReIDResNet
from tests.helpers import assert_same_tensors, make_runner
from tests.spcl.small import BEYOND, OWN, UDA, USL, quick


class Watch(Hook):
    """Records the memory's groups and the batches' rows, by epoch."""

    priority = "LOW"

    def __init__(self):
        self.groups, self.rows, self.features = [], [], []

    def before_train_epoch(self, runner):
        self.groups.append(runner.model.memory.groups.cpu().clone())
        self.features.append(runner.model.memory.features.cpu().clone())
        self.rows.append([])

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.rows[-1].append([sample.memory_row for sample in data_batch["data_samples"]])


def watched(config, work_dir, options):
    runner, watch = make_runner(config, work_dir, options), Watch()
    runner.register_hook(watch)
    runner.train()
    return runner, watch


def test_the_memory_starts_from_class_means_and_target_features(tmp_path, people):
    runner, watch = watched(UDA, tmp_path, quick(people, **{"train_cfg.max_epochs": 2}))
    fresh = make_runner(UDA, tmp_path, quick(people)).model
    fresh.init_weights()

    def embed(folder):
        paths = sorted((people / folder / "bounding_box_train").iterdir())
        images = torch.stack([vision.to_tensor(Image.open(p).resize((16, 32))) for p in paths])
        images = vision.normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        return fresh.cpu().eval()(images).detach()

    classes = F.normalize(embed("PersonX").view(6, 4, -1).mean(1))
    expected = torch.cat([classes, embed("Market-1501-v15.09.15")])
    assert_close(watch.features[0], expected, rtol=0, atol=2e-3)

    alpha = None
    for features, groups, batches in zip(watch.features, watch.groups, watch.rows, strict=True):
        result = pseudo_labels(features[6:], k1=6, k2=2, alpha=alpha)
        alpha = result.alpha
        assert groups.tolist() == [*range(6), *(6 + result.labels).tolist()]
        assert (np.array(batches) < 6).tolist() == [[True] * 8 + [False] * 8] * 2
    assert runner.model.memory.alpha.item() == alpha
    assert not torch.equal(*watch.features)

    scalars = next(tmp_path.glob("*/vis_data/scalars.json")).read_text()
    for name in ("clusters", "outlier_share", "largest_cluster", "identities", "pair_precision"):
        assert scalars.count(f'"pseudo_labels/{name}"') == 2
    assert read_image(tmp_path / "clustering.png").shape[1] > 1000


def test_persistent_workers_follow_each_epochs_labels(tmp_path, people):
    options = {
        "train_cfg.max_epochs": 3,
        "train_dataloader.num_workers": 2,
        "train_dataloader.sampler.iterations": 6,
        "default_hooks.memory.outliers": False,
    }
    runner, watch = watched(USL, tmp_path, quick(people, **options))
    assert runner.train_dataloader.persistent_workers
    assert not torch.equal(watch.groups[0], watch.groups[1])
    assert (watch.groups[1] == LEFT_OUT).any()
    for groups, batches in zip(watch.groups, watch.rows, strict=True):
        fours = groups[torch.tensor(batches).view(-1, 4)]
        assert (fours == fours[:, :1]).all()
        assert (fours != LEFT_OUT).all()


@pytest.mark.parametrize("more_options", [{}, BEYOND], ids=["paper", "beyond"])
def test_two_and_two_epochs_equal_four(tmp_path, people, more_options, on_cpu):
    def run(folder, epochs, **more):
        options = quick(people, **{"train_cfg.max_epochs": epochs}, **more, **more_options)
        runner = make_runner(UDA, tmp_path / folder, options)
        runner.train()
        return runner

    whole = run("whole", 4)
    run("parts", 2)
    resumed = run("parts", 4, resume=True)
    assert len(whole.model.memory.alpha) == 1
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    states = (runner.optim_wrapper.state_dict()["state"] for runner in (resumed, whole))
    assert_close(*states, rtol=0, atol=0)
    assert len(resumed.message_hub.get_info("spcl/clustering")) == 4


def test_resume_follows_moved_data_but_refuses_other_images(tmp_path, people):
    make_runner(USL, tmp_path, quick(people)).train()
    moved = shutil.copytree(people, tmp_path / "moved")
    again = quick(moved, resume=True, **{"train_cfg.max_epochs": 2})
    make_runner(USL, tmp_path, again).train()
    image = next(moved.glob("Market*/bounding_box_train/*.jpg"))
    image.rename(image.with_name("9999_c1s1.jpg"))
    with pytest.raises(ValueError, match="Cannot resume: In the training data"):
        make_runner(USL, tmp_path, again).train()
    fresh = quick(moved, load_from=str(tmp_path / "epoch_2.pth"))
    assert len(make_runner(UDA, tmp_path / "new", fresh).train().memory.features) == 6 + 48


def test_a_run_without_gem_is_tested_but_not_resumed_with_it(tmp_path, people):
    options = quick(people / "Market-1501-v15.09.15/bounding_box_train")
    saved = make_runner(OWN, tmp_path, {**options, "model.neck.gem": False})
    images, features = torch.randn(2, 3, 32, 16), saved.train().cpu().eval()
    with pytest.raises(ValueError, match=r"model\.neck\.gem was False .* the config"):
        make_runner(OWN, tmp_path, {**options, "resume": True}).train()
    later = make_runner(OWN, tmp_path, options)
    later.load_checkpoint(str(tmp_path))
    assert_close(later.model.cpu().eval()(images), features(images), rtol=1e-3, atol=1e-4)


def test_the_target_cannot_be_its_own_source(tmp_path, people):
    with pytest.raises(ValueError, match=r"48 images.*in both the source and the target"):
        make_runner(UDA, tmp_path, quick(people / "Market-1501-v15.09.15")).train()


def test_a_plain_folder_trains_without_any_test_split(tmp_path, people):
    crops = people / "Market-1501-v15.09.15" / "bounding_box_train"
    runner = make_runner(OWN, tmp_path, quick(crops))
    assert len(runner.train().memory.features) == 48
    assert runner.message_hub.get_info("spcl/clustering")[0]["identities"] == 6


def test_crops_too_few_for_the_default_k1_still_train(tmp_path, people):
    for path in sorted((people / "Market-1501-v15.09.15/bounding_box_train").iterdir())[:20]:
        shutil.copy(path, tmp_path)
    options = {**quick(tmp_path), "default_hooks.memory": {}}
    runner = make_runner(OWN, tmp_path.with_name("few_crops"), options)
    runner.train()
    assert runner.message_hub.get_info("spcl/clustering")[0]["largest_cluster"] < 18


def test_the_oracle_trains_on_true_identities(tmp_path, people):
    _, watch = watched(USL, tmp_path, quick(people, **{"default_hooks.memory.oracle": True}))
    assert watch.groups[0].tolist() == np.repeat(range(6), 8).tolist()


@pytest.mark.parametrize("outliers", [True, False])
def test_no_clusters_means_instance_classes_and_a_warning(tmp_path, people, outliers):
    runner, watch = watched(
        USL,
        tmp_path,
        quick(
            people,
            **{"default_hooks.memory.min_samples": 99, "default_hooks.memory.outliers": outliers},
        ),
    )
    assert watch.groups[0].tolist() == list(range(48))
    assert len(runner.model.memory.alpha) == 0
    assert "Fewer than two clusters" in next(tmp_path.glob("*/*.log")).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"default_hooks.memory.k1": 100}, r"One cluster holds 48 of the 48.*memory\.k1"),
        ({"default_hooks.memory.radius": 0.5}, "radius"),
        ({"model.bn_group_size": 16}, r"gets 8 of the 8.*bn_group_size=16"),
        ({"model.domain_bn": True}, "needs both a source and a target"),
        ({"model.neck.in_channels": 5}, "in_channels = 5"),
    ],
)
def test_a_hopeless_run_stops_before_its_first_step(tmp_path, people, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make_runner(USL, tmp_path, quick(people, **options)).train()
    assert not list(tmp_path.glob("*.pth"))


def test_imagenet_weights_come_by_name_and_reach_both_domains(tmp_path, people):
    model = dict(backbone=dict(name="resnet18.tv_in1k"))
    model = make_runner(UDA, tmp_path, quick(people, model=model)).model
    model.init_weights()
    hub = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
    ours = model.backbone.cpu().state_dict()
    assert_same_tensors(ours, {key: hub[key.replace(".source.", ".")] for key in ours})


def test_ibn_weights_come_from_a_url_and_plain_ones_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    state = ReIDResNet("resnet18", ibn=True, pretrained=False).state_dict()
    assert {key.split(".")[0] for key in state if ".bn1.IN." in key} == {
        "layer1",
        "layer2",
        "layer3",
    }
    torch.save({**state, "fc.bias": torch.ones(1)}, tmp_path / "ibn.pth")
    backbone = ReIDResNet("resnet18", ibn=True, pretrained=(tmp_path / "ibn.pth").as_uri())
    backbone.init_weights()
    assert_same_tensors(backbone.state_dict(), state)
    with pytest.raises(WeightMismatchError, match=r"layer1\.0\.bn1\.IN\.weight"):
        ReIDResNet("resnet18", pretrained=str(tmp_path / "ibn.pth")).init_weights()


def test_an_mmpretrain_backbone_loads_strictly(tmp_path, people):
    make_runner(USL, tmp_path, quick(people)).train()

    def initialised(**prefix):
        init = dict(type="Pretrained", checkpoint=str(tmp_path / "epoch_1.pth"), **prefix)
        model = make_runner(UDA, tmp_path, quick(people, **{"model.backbone.init_cfg": init})).model
        model.init_weights()
        return model.cpu()

    expected = read_weights(tmp_path)["backbone.bn1.running_mean"]
    assert torch.equal(initialised(prefix="backbone").backbone.bn1.source.running_mean, expected)
    with pytest.raises(WeightMismatchError, match="Check the prefix"):
        initialised()


@pytest.mark.parametrize("config", [USL, UDA])
@pytest.mark.parametrize("domain_specific", [False, True])
def test_the_authors_checkpoints_load(tmp_path, people, config, domain_specific):
    resnet = ReIDResNet("resnet18")
    parts = {"base": torch.nn.Sequential(*resnet.children()), "feat_bn": torch.nn.BatchNorm1d(512)}
    network, state = torch.nn.ModuleDict(parts).eval(), {}
    for name, module in network.named_modules():
        is_bn = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
        for key, value in module.state_dict().items() if not list(module.children()) else ():
            if is_bn and value.ndim:
                value.uniform_(0.5, 1)
            if is_bn and domain_specific:
                state[f"module.{name}.BN_S.{key}"], state[f"module.{name}.BN_T.{key}"] = (
                    value * 2,
                    value,
                )
            else:
                state[f"module.{name}.{key}"] = value
    path = tmp_path / "model_best.pth.tar"
    torch.save(dict(state_dict=state, epoch=50, best_mAP=np.float64(0.7)), path)

    sizes = dict(backbone=dict(name="resnet18"))
    runner = make_runner(config, tmp_path, quick(people, model=sizes, load_from=str(path)))
    assert runner.test()["reid/skipped_queries"] == 0
    model, images = runner.model.cpu(), torch.randn(2, 3, 32, 16)
    assert_close(model(images), F.normalize(network.feat_bn(network.base(images).mean((2, 3)))))
    model.test_domain = "source"
    as_source = model(images, mode="predict")[0].pred_feature
    assert torch.equal(as_source, model(images)[0]) != (config == UDA and domain_specific)
