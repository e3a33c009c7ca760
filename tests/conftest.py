from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import open_clip
import pytest
import torch
from mmengine.device import utils as device_utils

from mmext.kernels import gpu_forms
from mmext_app.demo.people import write_market_layout
from mmext_app.demo.scenes import write_masks, write_objects
from mmext_app.demo.shapes import write_class_folders
from mmext_svf.core.backbones import FewShotResNet
from tests.helpers import load_config
from tests.mrmae.small import ARCH, CLIP_SIZES, DECODER, PRETRAIN
from tests.spcl import small as spcl
from tests.svf import small as svf


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=2, help="How often each method's run is killed.")


@pytest.fixture(autouse=True, scope="session")
def _unformatted_configs():
    """Laying out a config's text is most of the time that a small run takes."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("yapf.yapflib.yapf_api", "mmengine.config.config"):
            patch.setattr(f"{module}.FormatCode", lambda text, **_: (text, False), raising=False)
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu_forms", "gpu_forms"])
def forms(request):
    with gpu_forms(request.param == "gpu_forms"):
        yield


@pytest.fixture
def on_cpu(monkeypatch):
    """For exact comparisons, which a GPU's kernels and random numbers would spoil."""
    monkeypatch.setattr(device_utils, "DEVICE", "cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves its ``files`` on loopback and notes the ``requests``. The download cache is empty."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            own.requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(own.files.get(self.path[1:], b""))

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch_home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.files, own.requests = {}, []
        own.url = lambda name: f"http://127.0.0.1:{own.server_port}/{name}"
        Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Six classes, with 4 training and 2 validation images each."""
    root = tmp_path_factory.mktemp("shapes")
    write_class_folders(root, train=4, val=2, size=72)
    return root


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Twelve classes in four folds; each is in 2 training and 4 validation images."""
    root = tmp_path_factory.mktemp("scenes")
    write_masks(root, train=12, val=24, height=24)
    return root


@pytest.fixture(scope="session")
def resnet_file(tmp_path_factory):
    """A file of stand-in pre-trained weights for the small ResNet."""
    path = tmp_path_factory.mktemp("imagenet") / "resnet.pth"
    torch.manual_seed(0)
    torch.save(FewShotResNet(**svf.RESNET, zero_init_last=False).state_dict(), path)
    return str(path)


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """A source and a target of 6 identities, with 24 and 48 training images."""
    root = tmp_path_factory.mktemp("people")
    write_market_layout(root / "PersonX", site=1, identities=6, views=1)
    write_market_layout(root / "Market-1501-v15.09.15", site=2, identities=6, views=2)
    return root


@pytest.fixture(scope="session")
def objects(tmp_path_factory):
    """COCO-format data: 4 training and 3 validation images of two objects each."""
    root = tmp_path_factory.mktemp("objects")
    write_objects(root, train=4, val=3, height=40)
    return root


@pytest.fixture(scope="session")
def clip_args(tmp_path_factory):
    """Arguments of a real but small open_clip teacher in a local file."""
    path = tmp_path_factory.mktemp("teacher") / "clip.pt"
    torch.manual_seed(1)
    torch.save(open_clip.create_model("ViT-B-16", **CLIP_SIZES).state_dict(), path)
    return dict(checkpoint=str(path), model_kwargs=CLIP_SIZES)


@pytest.fixture(scope="session")
def methods(tmp_path_factory, shapes, clip_args, scenes, resnet_file, people):
    """A small config file for each method, with 3 or fewer steps in an epoch."""
    mrmae = {
        "data_root": str(shapes),
        "model": dict(
            backbone=dict(arch=dict(ARCH, _delete_=True)),
            decoder=DECODER,
            teachers=dict(clip=clip_args),
        ),
        "train_dataloader": dict(batch_size=8, dataset=dict(indices=24)),
    }
    svf_steps = {"train_dataloader.drop_last": True, "train_dataloader.batch_size": 4}
    configs = dict(
        mrmae=load_config(PRETRAIN, mrmae),
        svf=load_config(svf.OWN, svf.quick(svf.OWN, scenes, resnet_file, **svf_steps)),
        spcl=load_config(spcl.UDA, spcl.quick(people)),
        spcl_beyond=load_config(spcl.UDA, spcl.quick(people, **spcl.BEYOND)),
    )
    folder = tmp_path_factory.mktemp("methods")
    for name, cfg in configs.items():
        cfg.update(val_dataloader=None, val_evaluator=None, val_cfg=None, log_level="ERROR")
        cfg.merge_from_dict({"train_cfg.max_epochs": 2, "default_hooks.checkpoint.interval": 1})
        cfg.dump(folder / f"{name}.py")
    return {name: folder / f"{name}.py" for name in configs}
