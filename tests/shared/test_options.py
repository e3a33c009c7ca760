"""An option takes effect, or is refused with the nearest one that would."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from mmengine import Config
from mmengine.device import get_device
from mmengine.device import utils as device_utils
from typer.testing import CliRunner

from mmext.config.overrides import parse_overrides
from mmext.engine.options import check_options
from mmext.engine.overrides import with_overrides
from mmext.engine.settings import resolve
from mmext.io.checkpoints import read_checkpoint, stored_config
from mmext.io.config_text import parse_config
from mmext.io.shipped import CONFIGS, shipped_configs
from mmext_app.main import app
from mmext_spcl.apis import ReIDInferencer
from tests.helpers import load_config, make_runner
from tests.mrmae.small import FINETUNE
from tests.spcl.small import USL
from tests.svf.small import BAM, OWN

DETECTOR = "mrmae/detection/mask-rcnn_convvit-tiny_1xb2-50e_own.py"
UPERNET = "mrmae/segmentation/upernet_convvit-tiny_1xb8-10e_voc-layout.py"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])


def mmext(*args):
    return CliRunner().invoke(app, [*map(str, args)], catch_exceptions=False)


def child_of(config, text):
    path = Path(f"child{len(list(Path().glob('child*'))) or ''}.py")
    path.write_text(f"_base_ = '{CONFIGS / config}'\n{text}\n")
    return Config.fromfile(path)


@pytest.mark.parametrize(
    ("config", "key", "nearest"),
    [
        (OWN, "shot", "shots"),
        (USL, "eps", "default_hooks.memory.eps"),
        (FINETUNE, "load_form", "load_from"),
        (FINETUNE, "lr", "optim_wrapper.optimizer.lr"),
        (FINETUNE, "epochs", "train_cfg.max_epochs"),
        (FINETUNE, "seed", "randomness.seed"),
        (FINETUNE, "train_dataloder.batch_size", "train_dataloader"),
        (FINETUNE, "train_cfg.max_epoch", "train_cfg.max_epochs"),
        (FINETUNE, "env_cfg.benchmark", "env_cfg.cudnn_benchmark"),
        (FINETUNE, "default_hooks.checkpoint.intervall", "default_hooks.checkpoint.interval"),
        (FINETUNE, "optim_wrapper.paramwise_cfg.layer_decay", "layer_decay_rate"),
        (FINETUNE, "model.backbone.init_cfg.checkpont", "init_cfg.checkpoint"),
        (USL, "default_hooks.memory.min_sample", "default_hooks.memory.min_samples"),
        (DETECTOR, "model.test_cfg.rcnn.max_per_image", "rcnn.max_per_img"),
        (DETECTOR, "model.test_cfg.score_thr", "rcnn.score_thr"),
        (DETECTOR, "model.test_cfg.rcnn.score_threshold", "rcnn.score_thr"),
        (DETECTOR, "model.train_cfg.rcnn.sampler.number", "sampler.num"),
        (DETECTOR, "train_dataloader.dataset.filter_cfg.min_area", "min_size"),
        (UPERNET, "val_evaluator.metrics", "iou_metrics"),
        (UPERNET, "model.test_cfg.size", "crop_size"),
        (OWN, "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_multi", "lr_mult"),
        (FINETUNE, "optim_wrapper.paramwise_cfg.lr_decay", "decay"),
        (FINETUNE, "train_dataloader.shuffle", "sampler.shuffle"),
        (FINETUNE, "default_hooks.checkpont.interval", "default_hooks.checkpoint"),
    ],
)
def test_an_unknown_key_is_refused_from_the_command_line_and_from_a_file(config, key, nearest):
    top, *inner = key.split(".")
    text = f"{top} = {''.join(f'dict({name}=' for name in inner)}5{')' * len(inner)}"
    for cfg in (load_config(config, {key: 5}), child_of(config, text)):
        with pytest.raises(ValueError, match=f"no option of this config.*Did you mean .*{nearest}"):
            check_options(cfg)


def test_a_files_own_variable_cannot_be_overridden_but_may_be_used():
    with pytest.raises(ValueError, match="resize is no option"):
        check_options(load_config(USL, {"resize.scale": (32, 64)}))
    with pytest.raises(ValueError, match="train_pipeline is no option"):
        check_options(child_of(USL, "train_pipeline = []"))
    resolve(cfg := child_of(USL, "eps = 0.3\ndefault_hooks = dict(memory=dict(eps=eps))"))
    assert cfg.default_hooks.memory.eps == 0.3


def test_an_unused_variable_is_refused_in_a_base_too():
    child_of(FINETUNE, "epochs = 3")
    Path("leaf.py").write_text("_base_ = 'child.py'")
    with pytest.raises(ValueError, match="epochs is no option"):
        check_options(Config.fromfile("leaf.py"))


def test_an_override_reaches_where_a_child_config_used_the_variable():
    cfg = child_of(OWN, "shots = 5\ntrain_dataloader = dict(dataset=dict(shots=shots))")
    cfg.merge_from_dict({"shots": 2})
    resolve(cfg)
    assert cfg.train_dataloader.dataset.shots == cfg.test_dataloader.dataset.shots == 2


def test_a_slip_in_a_copied_config_is_refused():
    mmext("configs", Path(USL).stem, "--out", "mine.py")
    Path("mine.py").write_text(Path("mine.py").read_text() + "\neps = 0.3\n")
    with pytest.raises(ValueError, match=r"default_hooks\.memory\.eps"):
        check_options(Config.fromfile("mine.py"))


def test_every_shipped_config_and_its_dump_passes():
    for path in shipped_configs().values():
        if path.parent.name == "tracking":  # those are for mmdet's own runner
            continue
        check_options(cfg := Config.fromfile(path))
        check_options(Config(cfg.to_dict()))


@pytest.mark.parametrize("key", ["default_hooks.checkpoint.often", "model.neck.pooling"])
def test_an_argument_that_its_class_lacks_is_named_before_training(methods, key):
    with pytest.raises(ValueError, match=f"{key} is no option"):
        make_runner(methods["spcl"], "run", {key: 1})


def test_the_most_specific_setting_wins(methods):
    nested = "test_dataloader = dict(dataset=dict(shots=1))"
    overridden = child_of(BAM, nested)
    overridden.merge_from_dict({"shots": 5})
    mmext(
        "configs",
        Path(BAM).stem,
        "--out",
        "copy.py",
        "--cfg-options",
        "shots=5",
        "test_dataloader.dataset.shots=1",
    )
    for cfg in (
        load_config(BAM, {"shots": 5, "test_dataloader.dataset.shots": 1}),
        child_of(BAM, f"shots = 5\n{nested}"),
        child_of(BAM, "shots = 5\n_base_.test_dataloader.dataset.update(shots=1)"),
        child_of(BAM, "shots = 5\nn = 1\ntest_dataloader = dict(dataset=dict(shots=n))"),
        overridden,
        Config.fromfile("copy.py"),
    ):
        cfg.model.base_learner.num_classes = 4
        resolve(cfg)
        resolve(cfg)
        assert cfg.test_dataloader.dataset.shots == 1
        assert cfg.train_dataloader.dataset.shots == cfg.model.decode_head.shots == 5


@pytest.mark.parametrize(
    ("pair", "key", "value"),
    [
        ("classes=cat", "classes", ["cat"]),
        ("novel_classes=traffic light", "novel_classes", ["traffic light"]),
        ("classes=traffic light, car", "classes", ["traffic light", "car"]),
        ("classes=[1, 2]", "classes", ["1", "2"]),
        ("data_root=my photos (new)", "data_root", "my photos (new)"),
        ("data_root=2024_01_15", "data_root", "2024_01_15"),
        ("classes=01,1.50,nan", "classes", ["01", "1.50", "nan"]),
    ],
)
def test_a_value_arrives_as_it_was_meant(pair, key, value):
    resolve(cfg := with_overrides(CONFIGS / OWN, parse_overrides([pair])))
    assert cfg.train_dataloader.dataset.images[key] == value


def test_infinity_paths_and_numpy_numbers_survive_in_the_stored_config(methods, people):
    options = {
        "optim_wrapper.clip_grad": dict(max_norm=float("inf")),
        "optim_wrapper.optimizer.lr": np.float64(1e-3),
        "data_root": people,
        "train_cfg.max_epochs": 1,
    }
    make_runner(methods["spcl"], "run", options).train()
    assert (
        stored_config(read_checkpoint("run"))["optim_wrapper"]["clip_grad"]["max_norm"] == math.inf
    )
    assert ReIDInferencer("run").settings["model"]["type"] == "SpCL"
    resumed = make_runner(
        Path("run/spcl.py").absolute(), "run", {"resume": True, "train_cfg.max_epochs": 2}
    )
    resumed.train()
    assert read_checkpoint("run")["meta"]["epoch"] == 2
    assert parse_config("a = dict(b=inf, c=-inf)") == dict(a=dict(b=math.inf, c=-math.inf))


@pytest.mark.parametrize("command", ["train", "check", "radii", "folds"])
def test_the_commands_take_and_check_options(methods, command):
    config = methods["svf" if command == "folds" else "spcl"]
    with pytest.raises(ValueError, match="Did you mean load_from"):
        mmext(command, config, "--cfg-options", "log_level=ERROR", "load_form=a.pth")
    assert not list(Path().rglob("*.py"))


def test_options_reach_a_checkpoints_own_config(methods, people):
    make_runner(methods["spcl"], "run", {"train_cfg.max_epochs": 1}).train()
    crops = people / "Market-1501-v15.09.15/bounding_box_test"
    output = mmext(
        "cluster", "run", crops, "--json", "--cfg-options", "default_hooks.memory.eps=0.33"
    )
    assert json.loads(output.stdout)["radii"][0]["eps"] == 0.33


def test_the_cpu_is_used_where_mmengine_has_chosen_apples_gpu(methods, monkeypatch):
    monkeypatch.setattr(device_utils, "DEVICE", "mps")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    mmext("train", methods["spcl"], "--device", "cpu", "--work-dir", "run")
    assert (get_device(), read_checkpoint("run")["meta"]["epoch"]) == ("cpu", 2)
