"""``mmext train`` and ``test`` as a newcomer meets them: tasks, flags, screen and report."""

import base64
import io
import json
import logging
import re
import shlex
import shutil
import sys
import warnings
from html import unescape
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.logging import MMLogger, print_log
from mmengine.structures import InstanceData
from PIL import Image
from typer.testing import CliRunner

from mmext.engine.samples import draw_prediction
from mmext.io.checkpoints import read_checkpoint, stored_config
from mmext_app import main
from mmext_app.flags import Flags
from mmext_app.jobs import Job
from mmext_app.screen import quiet
from mmext_spcl.engine import neighbours
from tests.helpers import load_config, run_script
from tests.mrmae.small import FINETUNE

MISTAKES = {
    "train ried photos": "Did you mean reid?",
    "train reid": "Give your data right after the task",
    "train reid potos": "There is no file or folder potos. Did you mean photos?",
    "train reid photos --epoch 3": "no flag --epoch for this config. Did you mean --epochs?",
    "train reid photos --work mine": "no flag --work for this config.",
    "train reid outlined": "work_dirs/reid_outlined holds a run on other data, photos.",
    "train work_dirs/reid_outlined": "Add --resume to continue it",
    "train work_dirs/reid_outlined/epoch_1.pth --resume": "epoch_1.pth is a checkpoint.",
    "train plain.py photos": "it takes no DATA",
    "train mrmae_convvit-base_8xb128-400e_in1k photos --epochs 2": "--epochs 2 is too short",
    "train reid photos --weights run": "No checkpoint at run.",
    "train reid photos --resume gone.pth": "No checkpoint at gone.pth.",
    "train reid photos --device gpu": "--device must be cpu, cuda or cuda:N",
    "train reid photos --cfg-options eps=0.3": "Did you mean default_hooks.memory.eps?",
    "train reid photos --cfg-options data_root=.": "The data is given twice",
    "train classify photos --size 100": "one multiple of 16",
    "train spcl_r18_1xb32-15e_own": "no file or folder data/my_crops",
    "train spcl_r18_1xb32-15e_own --cfg-options data_rot=photos": "Did you mean data_root?",
    "test photos": "photos is no run",
    "test classify photos": "mmext test work_dirs/classify_photos",
    "test spcl_r18_1xb32-15e_own a.pth photos": "No checkpoint at a.pth.",
    "check detect objects": "no file or folder objects",
    "segment photos --image a.jpg --mask a.png": "no file or folder a.jpg",
    "search run photos photos": "No checkpoint at run.",
    "embed photos --precision half": "--precision must be",
    "fit photos --device gpu": "Cannot use the device 'gpu'",
    "convert a.pth a.safetensors": "No checkpoint at a.pth.",
}
TRY_EACH = """
import json, sys
from mmext_app.main import main
messages = []
for line in sys.argv[1:]:
    sys.argv = ["mmext", *line.split()]
    try:
        main()
    except SystemExit as stop:
        messages.append([stop.code, "torch" in sys.modules])
print(json.dumps(messages))
"""


@pytest.fixture(autouse=True)
def _beside_the_data(tmp_path, monkeypatch, shapes, objects, on_cpu):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(shapes)
    Path("outlined").symlink_to(objects)


def mmext(line):
    result = CliRunner().invoke(main.app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output.splitlines()


def saved_run(folder, text):
    Path(folder).mkdir(parents=True)
    Path(folder, "epoch_1.pth").touch()
    Path(folder, "saved.py").write_text(f"runner_type = 'MMExtRunner'\nwork_dir = 'x'\n{text}")


def test_mistakes_are_named_before_torch_is_imported():
    saved_run("work_dirs/reid_outlined", "data_root = 'photos'")
    Path("plain.py").write_text("data_root = 'coco'")
    answers = json.loads(run_script("-c", TRY_EACH, *MISTAKES))
    for (line, cause), (message, has_torch) in zip(MISTAKES.items(), answers, strict=True):
        assert (cause in message, has_torch) == (True, False), (line, message)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = open('ran', 'w').name", "is no run"),
        ('dict = exec\nx = dict(\'open("ran", "w")\')', "is no run"),
        ("_base_ = '../other.py'", "is no run"),
        ("custom_imports = dict(imports=['mine'])", "custom_imports.imports=.'mine'"),
        ("custom_hooks = [dict(type='mine.Hook')]", "custom_hooks.0.type=mine.Hook"),
        ("trust_checkpoint = True", "it has trust_checkpoint=True"),
        ("runner_type = 'Runner'", "runner_type=Runner"),
    ],
)
def test_a_runs_config_may_not_bring_code(text, cause):
    saved_run("theirs", text)
    for target in ("theirs", "theirs/epoch_1.pth"):
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            Job(target)
    assert not Path("ran").exists()
    if cause != "is no run":
        assert Job("theirs", pairs=["trust_checkpoint=True"]).config == Path("theirs/saved.py")


def test_a_task_trains_quietly_reports_and_is_tested_and_resumed_by_its_folder(monkeypatch):
    data = shutil.copytree("photos", "<b>&.x")
    command = f"train classify '{data}' --epochs 2 --batch-size 12 --size 32"
    run = Path(f"work_dirs/classify_{data}")
    config, note, *facts, start, first, second, _, last = mmext(command)
    assert config == "Config   convvit-tiny_1xb32-30e_folder, chosen for a CPU"
    assert "random weights" in note
    assert facts[:3] == [
        f"Data     {data}, 24 training samples",
        "Weights  random",
        "Training 2 epochs of 2 steps, batch size 12, on cpu",
    ]
    log = Path(facts[3].removeprefix("Log      ")).read_text()
    assert len(facts) == 4
    before, after = (f"{float(x):.1f}" for x in re.findall(r"accuracy/top1: ([\d.]+)", log))
    losses = read_checkpoint(run)["message_hub"]["log_scalars"]["train/loss"].arguments()[0]
    assert "System environment" in log
    assert start == f"Before training  accuracy/top1 {before}"
    assert re.fullmatch(rf"Epoch 1/2  loss {losses[:2].mean():.3f}  \d\d:\d\d left", first)
    assert second == f"Epoch 2/2  loss {losses[2:].mean():.3f}  accuracy/top1 {after}"
    following = f"mmext export '{run}' classifier.onnx"
    assert last == f"Done: accuracy/top1 {after} ({before} before training). Next: {following}"

    page = (run / "report.html").read_text()
    assert "<b>" not in page
    assert f"<pre>mmext {command}</pre>" in unescape(page)
    assert f"<th>accuracy/top1</th><td>{before}</td><td>{after}</td>" in page
    images = dict(re.findall(r'alt="(.*?)" src="data:image/jpeg;base64,(.*?)"', page))
    assert [*images] == ["Curves", "Predictions after epoch 2", "Predictions before training"]
    assert all(Image.open(io.BytesIO(base64.b64decode(x))).width > 999 for x in images.values())
    assert len(re.findall("src=|href=", page)) == 3

    assert mmext(f"test '{run}'")[-1] == f"Done: accuracy/top1 {after}. Next: {following}"
    resumed = mmext(f"train classify '{data}' --resume --verbose")
    assert "System environment:" in resumed
    assert resumed[-1].startswith("Done: this run had already finished")
    assert (run / "report.html").read_text() == page

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # the weights still decide
    job = Job("detect", "outlined", weights=str(run))
    assert f"checkpoint={run}" in job.settle()
    assert job.config.stem == "mask-rcnn_convvit-tiny_1xb2-50e_own"
    assert {f"load_from={run}", "checkpoint=None"} < {
        *Job("classify", "photos", [], str(run)).settle()
    }
    assert Job("reid", "photos", weights=str(run)).load().model.backbone.arch == "tiny"
    run.rename("work_dirs/pretrain_photos")
    assert "load_from=work_dirs/pretrain_photos" not in Job("classify", "photos").settle()
    shutil.rmtree(data)  # as if it had moved to photos
    assert "load_from=work_dirs/pretrain_photos" in Job("classify", "photos").settle()


def test_a_terminal_gets_a_bar_and_a_resumed_run_keeps_its_scores(methods, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def train(line):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", lines := Terminal())
            patch.setattr(sys, "stderr", bars := Terminal())
            main.app(["train", *line.split()], standalone_mode=False)
        return lines.getvalue(), bars.getvalue()

    cfg = load_config(methods["spcl"], {"default_hooks.start.type": "StartScoreHook"})
    cfg.update(val_dataloader=cfg.test_dataloader, val_evaluator=cfg.test_evaluator, val_cfg={})
    cfg.dump("small.py")
    lines, bars = train("small.py --work-dir run")
    assert re.search(r"Epoch 2/2 +\d+%\|.*\| \d\d:\d\d left", bars)
    assert re.findall(r"^Epoch (\d)/2  loss \S+  reid/mAP", lines, re.M) == ["2"]
    before = re.search(r"Before training  reid/mAP (\S+)", lines)[1]
    lines, _ = train("run --resume --epochs 3")
    assert "Before training" not in lines
    assert f"({before} before training)" in lines
    page = Path("run/report.html").read_text()
    assert re.search("<pre>mmext train small.py --work-dir run</pre>\n.*resumed.*epochs 3", page)
    assert "Nearest training crops" in page
    assert stored_config(read_checkpoint("run"))["train_cfg"]["max_epochs"] == 3
    assert Job("run").values["train_cfg"]["max_epochs"] == 3  # for the next resume


@pytest.mark.parametrize(
    ("task", "data", "weights", "has_gpu", "expected"),
    [
        ("pretrain", "photos", None, False, "mrmae_convvit-tiny_knn_1xb16-15e_folder"),
        ("pretrain", "outlined/images", None, True, "mrmae_convvit-base_1xb64-100e_folder"),
        ("classify", "photos", None, True, "convvit-base_1xb64-50e_folder"),
        ("detect", "outlined", None, True, "mask-rcnn_convvit-base_1xb2-50e_own"),
        ("detect", "boxed", None, False, "faster-rcnn_convvit-tiny_1xb2-50e_own"),
        ("segment", "photos", None, False, "svf_ridge_dinov2-s_1xb4-4e_own"),
        ("segment", "photos", "vit_base_patch16_224.dino", True, "svf_ridge_dinov2-s_1xb8-50e_own"),
        ("reid", "photos", None, True, "spcl_clip-b16_1xb64-12e_own"),
        ("reid", "photos", "resnet34.tv_in1k", False, "spcl_r50_1xb64-30e_own"),
    ],
)
def test_the_config_suits_the_hardware_and_data(
    monkeypatch, task, data, weights, has_gpu, expected
):
    for path in shutil.copytree(Path("outlined"), Path("boxed")).glob("*.json"):
        content = json.loads(path.read_text())
        del content["annotations"][0]["segmentation"]
        path.write_text(json.dumps(content))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    cfg = Job(task, data, weights=weights).load()
    assert (Path(cfg.filename).stem, cfg.data_root) == (expected, data)
    assert weights is None or f"'name': '{weights}'" in str(cfg.model.backbone)


def test_epochs_stretch_the_schedule_and_size_reaches_every_step():
    def changed(name, **flags):
        return load_config(name, Flags(**flags).options(load_config(name).to_dict()))

    (steps,) = changed("spcl/own/spcl_r18_1xb32-15e_own.py", epochs=30).param_scheduler
    assert (steps.milestones, steps.end) == ([26], 10**9)
    for epochs, warm_up in ((200, 10), (1, 2)):
        cfg = changed("mrmae/folder/mrmae_convvit-base_1xb64-100e_folder.py", epochs=epochs)
        assert (cfg.param_scheduler[0].end, cfg.train_cfg.max_epochs) == (warm_up, epochs)

    cfg = changed(FINETUNE, size="192")
    resize, crop = cfg.val_dataloader.dataset.pipeline[1:3]
    assert (resize.scale, crop.crop_size, cfg.model.backbone.img_size) == (220, 192, 192)
    assert cfg.train_dataloader.dataset.pipeline[1].scale == 192
    cfg = changed("mrmae/detection/mask-rcnn_convvit-base_1xb2-50e_own.py", size="512")
    parts = (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader, cfg.model.backbone)
    assert "1024" not in str([*parts, cfg.model.data_preprocessor])
    assert changed("spcl/own/spcl_r18_1xb32-15e_own.py", size="96x48").size == (96, 48)


def test_only_our_warnings_reach_the_screen_and_the_log_gets_everything(capsys):
    def speak(name, file):
        code = f"""
print_log("{name} logs", "current", logging.WARNING)
logging.getLogger("{name}").warning("{name} has a logger")
warnings.warn("{name} warns")
print("{name} prints")"""
        scope = dict(print_log=print_log, logging=logging, warnings=warnings)
        exec(code, dict(scope, __name__=name, __file__=file))

    def run():
        speak("timm", "/lib/site-packages/timm.py")  # before there is a log
        MMLogger.get_instance("quiet_test", log_file="run.log").info("started")
        speak("mine", "/home/mine.py")
        speak("mine", "/home/mine.py")
        speak("mmdet", "/src/mmdet.py")
        exec("log.error('mmdet fails')", dict(log=logging.getLogger("mmdet"), __name__="mmdet"))
        raise KeyError("crash")

    MMLogger.get_instance("quiet_test_without_a_file")
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        with pytest.raises(KeyError), quiet(False):
            run()
    out, err = capsys.readouterr()
    assert out == ""
    heard = ("mine logs", "mine has a logger", "mine warns", "mmdet fails")
    assert err == "".join(f"warning: {text}\n" for text in heard)
    log = Path("run.log").read_text()
    for name in ("timm", "mine", "mmdet"):
        assert all(f"{name} {verb}" in log for verb in ("logs", "has a logger", "warns", "prints"))
    assert 'raise KeyError("crash")' in log


def test_a_traceback_is_shown_only_on_request(monkeypatch):
    Path("broken.py").write_text("model = {}['backbone']")
    monkeypatch.setattr(sys, "argv", ["mmext", "train", "broken.py"])
    with pytest.raises(SystemExit, match=r"error: KeyError: 'backbone' \(--verbose"):
        main.main()
    sys.argv.append("--verbose")
    with pytest.raises(KeyError):
        main.main()


def test_a_right_detection_is_drawn_like_its_label_and_an_unsure_one_not_at_all():
    boxes = torch.tensor([[20.0, 10, 60, 50], [0, 0, 30, 30]])
    masks = torch.zeros(2, 60, 80, dtype=torch.bool)
    masks[0, 10:50, 20:60] = masks[1, :30, :30] = True
    found = InstanceData(bboxes=boxes, masks=masks, labels=torch.tensor([1, 0]))
    sample = DetDataSample(metainfo=dict(ori_shape=(60, 80), img_shape=(30, 40)))
    sample.gt_instances = found[:1]
    found.scores = torch.tensor([0.9, 0.1])
    batch = dict(inputs=[torch.zeros(3, 30, 40)], data_samples=[sample])
    (truth, _), (drawn, _) = draw_prediction(batch, 0, DetDataSample(pred_instances=found), "ab")
    assert np.asarray(truth).any()
    assert np.array_equal(truth, drawn)


def test_the_report_shows_each_crops_nearest_others(monkeypatch):
    class Crops(list):
        source = [None]  # noqa: RUF012

    crops = Crops(dict(inputs=torch.full((3, 4, 2), value)) for value in (99, 0, 1, 2))
    monkeypatch.setattr(neighbours, "draw_sheet", lambda rows, **_: rows)
    rows = neighbours.draw_neighbours(crops, torch.tensor([[2.0, 0], [0, 1], [3, 4]]))
    assert [[(image.getpixel((0, 0))[0], text) for image, text in row] for row in rows] == [
        [(0, "query"), (2, "0.60"), (1, "0.00")],
        [(1, "query"), (2, "0.80"), (0, "0.00")],
        [(2, "query"), (1, "0.80"), (0, "0.60")],
    ]


def test_help_lists_every_command_under_a_job():
    text = "\n".join(mmext("--help"))
    assert "Commands" not in text  # the title for those without one
    assert re.search(r"Train .* check .* train .* Segment .* fit .* Re-identify", text, re.S)


def test_the_demo_finds_the_heads_in_real_photos():
    lines = [line for line in mmext("demo photos") if ".png" in line]
    assert ["not found" in line for line in lines] == [False, False, True]
    red, _, blue = np.asarray(Image.open("work_dirs/demo/photos/segmented.jpg"), int).T
    for head, elsewhere in (((525, 80), (480, 220)), ((880, 80), (820, 220))):
        assert blue[head] - red[head] > 40 > blue[elsewhere] - red[elsewhere]
