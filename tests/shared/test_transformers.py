"""The plugins beside a real transformers, which the toolboxes import wherever it is installed.

It is kept out of the environment, where it would break mmdet for all who import that first.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.helpers import run_script

RELEASES = {
    4: [
        "transformers==4.46.3",
        "tokenizers==0.20.3",
        "huggingface_hub==0.36.0",
        "safetensors==0.4.5",
    ],
    5: ["transformers==5.20.2", "tokenizers==0.23.3"],
}


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Put a release on the path of new processes."""

    def put_on_path(release):
        if not (site := tmp_path_factory.getbasetemp() / f"transformers{release}").exists():
            options = ["--no-deps", "--no-compile", "--target", site]
            run_script("-m", "pip", "install", *options, *RELEASES[release])
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    return put_on_path


def test_with_version_5_all_works_and_mmdets_own_script_trains(tmp_path, install, methods):
    install(5)
    script = Path(find_spec("mmdet").origin).parent / ".mim/tools/train.py"
    program = """
import runpy, sys
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
from mmext_app.main import app
app(["doctor"])
"""
    output = run_script("-c", program, script, methods["spcl"], "--work-dir", tmp_path)
    assert (tmp_path / "epoch_2.pth").is_file()
    assert "5.20.2" in output
    assert output.count(" works\n") == 5


def test_version_4_keeps_mmpretrains_multimodal_models(install):
    install(4)
    program = """
import mmext_mrmae.plugin
from mmpretrain.registry import MODELS
print(MODELS.get("BlipCaption").__module__)
"""
    assert "mmpretrain.models.multimodal.blip" in run_script("-c", program)


def test_refine_draws_the_edges_with_sam(install):
    install(5)
    program = """
from mmext.messages import StackError
from tests.svf.test_segment import *
try:
    model = FewShotInferencer(device="cpu", size=SIZE, refine=True)
except StackError as error:
    sys.exit(print(error))
supports = dict(flower=[(FLOWER, Box(160, 75, 455, 370))])
print("IoU", iou(next(model(QUERY, supports)) == 1, TRUTH))
from mmext_app.studio.marks import Mark, SamFinder, marked
finder, blank = SamFinder(model._sam), np.zeros(TRUTH.shape, np.uint8)
for mark in Mark("box", [[0.58, 0.38], [0.93, 0.9]]), Mark("click", [[0.68, 0.55]]):
    print("IoU", iou(marked(blank, QUERY, mark, 1, finder) == 1, TRUTH))
"""
    output = run_script("-c", program)
    if torch.__version__ < (2, 6):
        assert "a torch that suits it" in output
    else:
        refined, *drawn = (float(part.split()[0]) for part in output.split("IoU")[1:])
        assert refined > 0.95
        assert min(drawn) > 0.9
