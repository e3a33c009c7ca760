"""``mmext compare``, its probes, and a pre-trained backbone on its own."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier
from torch.testing import assert_close
from torchvision import transforms
from typer.testing import CliRunner

from mmext_app.main import app
from mmext_mrmae.apis import BackboneInferencer, FeatureInferencer
from mmext_mrmae.core.probes import linear_predict

NAME = "resnet18.tv_in1k"


def mmext(*args):
    return CliRunner().invoke(app, [*map(str, args)])


def labelled(folder):
    paths = sorted(folder.glob("*/*"))
    return paths, [path.parent.name for path in paths]


def test_the_linear_probe_finds_a_weak_channel_among_loud_ones():
    labels = torch.arange(300) % 2
    features = 100 * torch.randn(300, 20)
    features[:, 7] = 0.01 * labels + 0.001 * torch.randn(300)
    assert torch.equal(linear_predict(features[200:], features[:200], labels[:200]), labels[200:])


def test_a_backbone_by_name_gives_timms_features(shapes):
    paths, _ = labelled(shapes / "val")
    prepare = transforms.Compose(
        [
            transforms.Resize(64, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(56),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    images = torch.stack([prepare(Image.open(path)) for path in paths])
    images = torch.nn.functional.interpolate(images, 64, mode="bilinear")  # to the stride
    with torch.no_grad():
        expected = timm.create_model(NAME, pretrained=True, num_classes=0).eval()(images)
    assert_close(BackboneInferencer(NAME, 56, "cpu")(paths), expected, rtol=1e-4, atol=1e-4)


def test_runs_and_names_are_scored_on_the_same_readable_images(tmp_path, shapes, pretrained):
    data = shutil.copytree(shapes, tmp_path / "data")
    damaged = next((data / "train").iterdir()) / "0_damaged.jpg"
    damaged.write_bytes(b"no image")
    result = mmext("compare", pretrained, NAME, data, "--size", 64, "--device", "cpu", "--json")
    found = json.JSONDecoder().raw_decode(result.stdout[result.stdout.index("{") :])[0]
    assert result.exit_code == 1
    assert (found["train"], found["scored"]) == (24, 12)
    assert str(damaged) in found["unreadable"][0]

    (train, labels), (val, truth) = labelled(shapes / "train"), labelled(shapes / "val")
    models = {str(pretrained): FeatureInferencer(pretrained), NAME: BackboneInferencer(NAME, 64)}
    for name, model in models.items():
        vote = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp(-d / 0.07))
        expected = 100 * vote.fit(model(train), labels).score(model(val), truth)
        assert found["models"][name]["knn"] == pytest.approx(expected)
    assert found["models"][NAME]["parameters"] == 11_176_512
    assert found["models"][NAME]["size"] == [64, 64]


def test_the_table_shows_a_name_as_text(tmp_path, shapes, pretrained, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pretrained, "[red]run")
    rows = [row for row in mmext("compare", "[red]run", shapes).stdout.splitlines() if "±" in row]
    assert len(rows) == 1
    assert "[red]run" in rows[0]
    assert "96 x 96" in rows[0]


def test_a_slip_is_named(shapes):
    one_class = next((shapes / "train").iterdir())
    assert "one folder per class" in str(mmext("compare", NAME, one_class).exception)
    assert "and no backbone" in str(mmext("compare", "resnet19.tv_in1k", shapes).exception)


def test_a_pre_trained_backbone_exports_with_the_features_of_embed(tmp_path, pretrained):
    assert mmext("export", pretrained, tmp_path / "a.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx", providers=["CPUExecutionProvider"])
    image = np.random.default_rng(0).integers(256, size=(110, 110, 3), dtype=np.uint8)
    crop = image[7:103, 7:103].transpose(2, 0, 1)[None].astype(np.float32)
    (features,) = session.run(["features"], dict(images=crop))
    expected = FeatureInferencer(pretrained, device="cpu")(image)
    assert_close(torch.from_numpy(features), expected, rtol=1e-3, atol=1e-3)
