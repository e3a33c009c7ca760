"""Missing toolboxes, no network, and ``mmext doctor``. Each runs in a process of its own."""

import pytest
from typer.testing import CliRunner

from mmext.backbones.factory import pretrained_weights
from mmext_app.main import app
from tests.helpers import REPO, run_script

# An entry of None is how Python marks a module as absent.
WITHOUT = "import sys; sys.modules.update(dict.fromkeys({}))\n"
TRAIN = "from mmext.engine.launch import run_toolbox_script; run_toolbox_script('train', ['{}'])"


@pytest.mark.parametrize(
    ("method", "others"),
    [("mrmae", ["mmdet", "mmseg"]), ("svf", ["mmdet", "mmpretrain"]), ("spcl", ["mmseg"])],
)
def test_each_plugin_trains_with_its_own_toolbox_alone(
    tmp_path, methods, method, others, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    plugins = [f"mmext_{name}" for name in methods if name != method]
    run_script("-c", WITHOUT.format(others + plugins) + TRAIN.format(methods[method]))
    assert list(tmp_path.rglob("epoch_2.pth"))


@pytest.mark.parametrize(
    ("absent", "message"),
    [
        ("mmengine", "needs mmengine, which is not installed. Run: pip install "),
        ("mmdet", "SpCL needs mmdet, which is not installed. Run: pip install "),
        ("mmcv._ext", "SpCL needs mmdet, which needs mmcv's ops, compiled for this torch. Run: "),
    ],
)
def test_what_is_missing_is_one_message(absent, message):
    config = REPO / "configs/spcl/spcl_r50_1xb64-50e_market1501.py"
    output = run_script("-c", WITHOUT.format([absent]) + TRAIN.format(config), succeeds=False)
    assert message in output.splitlines()[-1]
    assert "Traceback" not in output


def test_doctor_names_a_version_clash(tmp_path, monkeypatch):
    (tmp_path / "mmseg").mkdir()
    refusal = "MMCV==2.2.0 is used but incompatible. Please install mmcv>=2.0.0rc4."
    (tmp_path / "mmseg/__init__.py").write_text(f"assert False, {refusal!r}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    output = run_script("-c", "from mmext_app.main import main; main()", "doctor")
    assert "SVF needs mmseg, which refuses the installed MMCV==2.2.0" in output
    assert "pip install onedl-mmsegmentation" in output
    assert output.count(" works\n") == 3
    assert CliRunner().invoke(app, "doctor").output.count(" works\n") == 5


def test_cached_weights_work_offline_and_others_name_the_local_option(monkeypatch):
    pretrained_weights("resnet18.tv_in1k", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    program = """
from mmext.backbones.factory import pretrained_weights
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.timm_teacher import TimmTeacher
print("tensors:", len(pretrained_weights("resnet18.tv_in1k", True)))
for load in (
    lambda: pretrained_weights("resnet10t.c3_in1k", True),
    lambda: TimmTeacher("deit_tiny_patch16_224.fb_in1k"),
    lambda: ClipTeacher("ViT-B-32", "laion2b_e16"),
):
    try:
        load()
    except ConnectionError as error:
        print(error)
"""
    output = run_script("-c", program)
    assert "tensors: 122" in output
    assert "set the backbone's pretrained to the file's path" in output
    assert output.count("set the teacher's checkpoint to the file's path") == 2
