"""Pre-training and fine-tuning through the real Runner."""

import copy
import shutil

import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image
from torch.testing import assert_close

from mmext.io.weights import WeightMismatchError, read_weights
from mmext_mrmae import load_backbone
from tests.helpers import assert_same_tensors, make_runner
from tests.mrmae.small import ARCH, FINETUNE, PRETRAIN


def cropped_to(scale):
    steps = [dict(type="LoadImageFromFile"), dict(type="RandomResizedCrop", scale=scale)]
    return {"train_dataloader.dataset.pipeline": [*steps, dict(type="PackInputs")]}


@pytest.fixture(scope="module")
def tuning(shapes, pretrained):
    return {"data_root": str(shapes), "checkpoint": str(pretrained), "train_cfg.max_epochs": 1}


@pytest.fixture(scope="module")
def finetuned(tmp_path_factory, tuning):
    work_dir = tmp_path_factory.mktemp("finetuned")
    make_runner(FINETUNE, work_dir, tuning).train()
    return work_dir / "epoch_1.pth"


def test_a_run_leaves_knn_accuracy_and_an_image(pretrained):
    assert "knn/top1" in next(pretrained.glob("*/vis_data/scalars.json")).read_text()
    image = Image.open(next(pretrained.glob("*/vis_data/vis_image/reconstruction_1.png")))
    assert image.width == 4 * (192 + 4) + 4


def test_teachers_survive_init_steps_and_resume_and_stay_out_of_checkpoints(
    tmp_path, quick, clip, dino, dino_args
):
    class CheckTeachers(Hook):
        calls = 0

        def after_train_iter(self, runner, **_):
            self.calls += 1
            for teacher, fresh in zip(runner.model.task.teachers, (clip, dino), strict=True):
                state = {key: value.cpu() for key, value in teacher.state_dict().items()}
                assert_same_tensors(state, fresh.state_dict())
                assert not any(module.training for module in teacher.modules())

    both = {**quick, "model.teachers.dino": dict(type="TimmTeacher", **dino_args)}
    hook = CheckTeachers()
    for more in ({}, {"resume": True, "load_from": str(tmp_path / "epoch_1.pth")}):
        runner = make_runner(PRETRAIN, tmp_path, {**both, "train_cfg.max_epochs": 2, **more})
        runner.register_hook(hook)
        runner.train()
    assert hook.calls == 6
    owners = {key.split(".")[1] for key in read_weights(tmp_path) if key.startswith("task.")}
    assert owners == {"fusion", "decoder", "pixel_head", "mimic_heads"}


def test_the_teacher_sees_the_true_colours(tmp_path, quick):
    model, seen = make_runner(PRETRAIN, tmp_path, quick).model, []
    next(iter(model.task.teachers)).register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    bgr = torch.randint(256, (1, 3, 96, 96), dtype=torch.uint8)
    model(**model.data_preprocessor(dict(inputs=bgr)), mode="loss")
    assert_close(seen[0].cpu(), bgr.flip(1) / 255)


def test_images_do_not_change_training(tmp_path, quick):
    weights = []
    for interval in (1, 100):
        options = {"model.selection": "random", "custom_hooks.0.interval": interval}
        runner = make_runner(PRETRAIN, tmp_path, {**quick, **options, "train_cfg.max_epochs": 2})
        weights.append(runner.train().state_dict())
    assert_close(*weights)


@pytest.mark.parametrize(
    "options",
    [
        {"model.backbone.img_size": (96, 160), **cropped_to((96, 160))},
        {"model.backbone.arch": {**ARCH, "strides": (4, 4, 2), "_delete_": True}},
    ],
    ids=["rectangle", "stride-32"],
)
def test_other_shapes_train_from_the_config_alone(tmp_path, quick, options):
    runner = make_runner(PRETRAIN, tmp_path, {**quick, **options})
    before = copy.deepcopy(runner.model.backbone).cpu()
    runner.train()
    after = load_backbone(tmp_path)
    assert (after.arch, after.grid) == (before.arch, before.grid)
    assert torch.equal(after.pos_embed, before.pos_embed)
    assert not torch.equal(after.blocks1[0].attn.weight, before.blocks1[0].attn.weight)


@pytest.mark.parametrize("how", ["checkpoint", "load_from"])
def test_the_classifier_starts_from_the_pretraining_checkpoint(tmp_path, tuning, pretrained, how):
    options = {"checkpoint": "moved/away", how: str(pretrained / "epoch_1.pth")}
    runner = make_runner(
        FINETUNE, tmp_path, {**tuning, **options, "optim_wrapper.optimizer.lr": 0.0}
    )
    model = runner.train().cpu()
    assert_same_tensors(model.backbone.state_dict(), load_backbone(pretrained).state_dict())
    assert model.head.fc.out_features == 6
    log = next(tmp_path.glob("*/*.log")).read_text()
    assert {"checkpoint": "Loaded all 92 backbone tensors", "load_from": "Newly init"}[how] in log


def test_testing_refuses_a_checkpoint_without_the_head(tmp_path, tuning, pretrained):
    options = {**tuning, "load_from": str(pretrained / "epoch_1.pth")}
    with pytest.raises(WeightMismatchError, match=r"Not in the file: neck.*head\.fc\.weight"):
        make_runner(FINETUNE, tmp_path, options).test()


def test_testing_refuses_renamed_classes(tmp_path, shapes, finetuned):
    data = shutil.copytree(shapes, tmp_path / "data")
    for split in ("train", "val"):
        (data / split / "cross").rename(data / split / "plus")
    options = {"data_root": str(data), "load_from": str(finetuned)}
    with pytest.raises(ValueError, match="Label 0 is 'cross' in training but 'disc'"):
        make_runner(FINETUNE, tmp_path, options).test()
    options = {"data_root": str(shapes), "checkpoint": None}
    options["val_dataloader.dataset.data_root"] = str(data)
    with pytest.raises(ValueError, match="Label 0 is 'cross' in training but 'disc'"):
        make_runner(FINETUNE, tmp_path, options).train()


def test_the_ensemble_averages_its_members_probabilities(tmp_path, tuning, finetuned):
    other = {k: v.clone() for k, v in read_weights(finetuned).items()}
    other["head.fc.weight"].normal_()
    torch.save(other, tmp_path / "other.pth")
    batch = dict(inputs=torch.randint(256, (2, 3, 96, 96)))

    def scores(path, options):
        runner = make_runner(FINETUNE, tmp_path, {**tuning, "load_from": str(path), **options})
        runner.test()
        return torch.stack([sample.pred_score for sample in runner.model.test_step(batch)])

    ensemble = {"model.type": "EnsembleClassifier", "model.partners": [f"{tmp_path}/other.pth"]}
    members = scores(finetuned, {}) + scores(tmp_path / "other.pth", {})
    assert_close(scores(finetuned, ensemble), members / 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data_root": "no/such"}, "data_root is no folder.*no/such"),
        ({"data_root": "."}, "No images in"),
        ({"model.teachers.clip.name": "ViT-Z"}, "Unknown CLIP teacher"),
        ({"model.backbone.img_size": 100}, "multiples of 16"),
        (cropped_to(100), "multiples of 16"),
        ({"model.backbone.init_cfg": dict(checkpoint="gone.pth")}, r"No checkpoint at gone\.pth"),
    ],
)
def test_bad_input_fails_before_the_first_step(
    tmp_path_factory, monkeypatch, quick, options, cause
):
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))
    work_dir = tmp_path_factory.mktemp("run")
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        make_runner(PRETRAIN, work_dir, {**quick, **options}).train()
    assert not list(work_dir.glob("*.pth"))
