import json
import os
import shutil
import zipfile
from pathlib import Path

import mmpretrain

from mmext.data.images import read_image
from mmext_app.demo import mrmae
from mmext_app.demo.report import report
from tests.helpers import REPO, run_script
from tests.mrmae.small import FINETUNE
from tests.shared.conftest import STARTUP


def test_our_train_script_and_the_toolboxs_own_test_script(tmp_path, shapes):
    config = REPO / "configs" / FINETUNE
    common = ["--work-dir", tmp_path, "--cfg-options", f"data_root={shapes}", "checkpoint=None"]
    log = run_script(
        REPO / "tools/train.py",
        *(config, "--amp", *common, "train_cfg.max_epochs=1", "train_dataloader.dataset.indices=4"),
    )
    assert "accuracy/top1" in log
    run_script(
        Path(mmpretrain.__file__).parent / ".mim/tools/test.py",
        *(config, tmp_path / "epoch_1.pth", "--tta", *common),
        *("--out", tmp_path / "scores.json", "--out-item", "metrics"),
    )
    assert "accuracy/top1" in json.loads((tmp_path / "scores.json").read_text())


def test_a_missing_config_is_named():
    output = run_script(REPO / "tools/test.py", "absent.py", "a.pth", succeeds=False)
    assert output.strip().endswith("error: no config file at absent.py")


def test_the_mrmae_demo_learns_and_reports(tmp_path):
    report({"mrmae": mrmae.run(tmp_path / "mrmae", images_per_class=8, epochs=4)}, tmp_path)
    pixels, mimic, *_ = json.loads((tmp_path / "summary.json").read_text())["parts"]["mrmae"]
    assert pixels["after"] < pixels["before"]
    assert mimic["after"] < mimic["before"]
    assert "| mrmae | mimic loss |" in (tmp_path / "results.md").read_text()
    assert len(read_image(tmp_path / "mrmae/reconstruction.png")) > 6 * 128


def test_the_wheel_holds_every_module_and_config(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns(
        ".*", "__pycache__", "work_dirs", "data", "build", "*.egg-info"
    )
    source = shutil.copytree(REPO, tmp_path / "source", ignore=ignored)
    expected = {path.relative_to(source).as_posix() for path in source.glob("mmext*/**/*.py")}
    expected |= {
        f"mmext/{p.relative_to(source).as_posix()}" for p in source.glob("configs/**/*.py")
    }
    expected |= {f"mmext_app/studio/{name}" for name in ("canvas.html", "canvas.js", "page.css")}
    run_script("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source)
    names = zipfile.ZipFile(next(tmp_path.glob("mmext-*.whl"))).namelist()
    assert {n for n in names if n.endswith((".py", ".css", ".html", ".js"))} == expected

    run_script(
        "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")
    )
    shutil.rmtree(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (tmp_path / "site", STARTUP))))
    program = """
from mmengine import Config
from mmext.io.shipped import CONFIGS
print(CONFIGS, sum(bool(Config.fromfile(path).model) for path in CONFIGS.glob("[!_]*/**/*.py")))
"""
    count = len(list(REPO.glob("configs/[!_]*/**/*.py")))
    assert f"{tmp_path}/site/mmext/configs {count}" in run_script("-c", program)
