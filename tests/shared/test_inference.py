"""The commands that take a checkpoint alone, and their inferencers."""

import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from mmengine.registry import DefaultScope
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close
from typer.testing import CliRunner

from benchmarks.reference_spcl import same_partition
from mmext.data.files import list_files
from mmext.data.images import read_image
from mmext.inference import Replica
from mmext.seeding import seeded
from mmext_app.demo.scenes import CLASSES
from mmext_app.main import app
from mmext_mrmae.apis import FeatureInferencer, ReconstructionInferencer
from mmext_mrmae.core.drawing import draw_pretext
from mmext_spcl import pseudo_labels
from mmext_spcl.apis import ReIDInferencer
from mmext_svf.apis import FewShotInferencer
from mmext_svf.core.labelling import label_map
from tests.helpers import convert, make_runner
from tests.mrmae.small import FINETUNE
from tests.svf import small as svf

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, methods):
    """Each method's trained runner. The few-shot one is made to predict some foreground."""
    runners = {k: make_runner(path, tmp_path_factory.mktemp(k)) for k, path in methods.items()}
    for runner in runners.values():
        runner.train()
    runner = runners["svf"]
    logits = runner.model.eval().test_step(first_batch(runner))[0].seg_logits.data
    runner.model.decode_head.cls_meta[-1].bias.data[1] -= (logits[1] - logits[0]).median().item()
    runner.save_checkpoint(runner.work_dir, "epoch_3.pth")
    return runners


def first_batch(runner):
    with DefaultScope.overwrite_default_scope(runner.cfg.default_scope):
        return next(iter(runner.test_dataloader))


def mmext(*args, fails=False):
    result = CliRunner().invoke(app, [*map(str, args), "--json"])
    if fails:
        assert isinstance(result.exception, ValueError | OSError)
        return str(result.exception)
    if result.exception:
        raise result.exception
    return json.loads(result.stdout)


@pytest.fixture
def crops(people):
    return shutil.copytree(people / "Market-1501-v15.09.15/bounding_box_test", Path("crops"))


@pytest.mark.parametrize("method", ["mrmae", "spcl"])
def test_embed_gives_the_runners_features(runs, method):
    runner = runs[method]
    with torch.no_grad():
        sample = runner.model.eval().test_step(first_batch(runner))[0]
    convert(Path(runner.work_dir), Path("small.safetensors"))
    for weights in (runner.work_dir, "small.safetensors"):
        saved = np.load(mmext("embed", weights, Path(sample.img_path).parent)["features"])
        row = saved["features"][saved["paths"].tolist().index(sample.img_path)]
        expected = sample.feature if method == "mrmae" else sample.pred_feature
        np.testing.assert_allclose(row, expected.cpu(), atol=1e-4)


@pytest.mark.parametrize(
    ("method", "kind"), [("mrmae", FeatureInferencer), ("spcl", ReIDInferencer)]
)
def test_several_devices_and_mixed_precision(runs, crops, method, kind):
    weights, used = runs[method].work_dir, set()
    expected = kind(weights, device="cpu")(crops, batch_size=2)
    for names in ("cpu,cpu", ["cpu"] * 2):
        spread = kind(weights, device=names)
        spread.model.backbone.register_forward_hook(lambda module, *_: used.add(module))
        assert torch.equal(spread(crops, batch_size=2), expected)
    assert len(used) == 4
    mixed = kind(weights, device="cpu", precision="bf16")(crops)
    assert 1e-5 < (mixed - expected).norm() / expected.norm() < 0.1
    with pytest.raises(ValueError, match="cpu cannot compute in fp16"):
        kind(weights, device="cpu", precision="fp16")


def test_inferencers_alternate_and_leave_the_scope_alone(runs, crops):
    with DefaultScope.overwrite_default_scope("mmseg"):
        both = FeatureInferencer(runs["mrmae"].work_dir), ReIDInferencer(runs["spcl"].work_dir)
        assert_close(*([inferencer(crops) for inferencer in both] for _ in range(2)))
        assert DefaultScope.get_current_instance().scope_name == "mmseg"


def test_segment_gives_the_runners_mask_and_joins_classes(runs):
    runner = runs["svf"]
    sample = runner.model.eval().test_step(first_batch(runner))[0]
    (support,) = sample.support_paths
    labels = np.asarray(Image.open(support.replace("images", "masks").replace(".jpg", ".png")))
    own = labels == CLASSES.index(sample.class_name) + 1
    Image.fromarray(own).save("own.png")
    Image.fromarray((labels > 0) & ~own).save("other.png")
    result = mmext(
        "segment", runner.work_dir, sample.img_path, "--image", support, "--mask", "own.png"
    )
    alone = np.asarray(
        Image.open(Path(result["masks"], Path(sample.img_path).with_suffix(".png").name))
    )
    assert 0.2 < alone.mean() < 0.8
    assert (alone == sample.pred_sem_seg.data[0].cpu().numpy()).mean() > 0.99

    inferencer, calls = FewShotInferencer(runner.work_dir), []
    supports = dict(own=[(support, "own.png")], other=[(support, "other.png")] * 2)
    (other,) = inferencer(sample.img_path, dict(other=supports["other"]))
    inferencer.model.backbone.register_forward_hook(lambda *_: calls.append(1))
    joined, *_ = inferencer([sample.img_path] * 3, supports)
    assert len(calls) == 2 + 3
    np.testing.assert_array_equal(joined > 0, (alone | other) > 0)
    assert (joined[(other > 0) & (alone == 0)] == 2).all()
    assert (joined[(other == 0) & (alone > 0)] == 1).all()


def support_of(scenes):
    labels = np.asarray(Image.open(scenes / "masks/val/000.png"))
    return scenes / "images/val/000.jpg", labels, int(labels[labels > 0][0])


def in_memory(path):
    rgb = np.asarray(Image.open(path))
    return [Image.open(path), rgb, (torch.tensor(rgb).permute(2, 0, 1) / 255).requires_grad_()]


@pytest.mark.parametrize(
    ("method", "kind"), [("mrmae", FeatureInferencer), ("spcl", ReIDInferencer)]
)
def test_images_in_memory_give_their_files_features_without_autograd(runs, crops, method, kind):
    inferencer, paths = kind(runs[method].work_dir), sorted(crops.iterdir())[:2]
    inferencer.model.requires_grad_(True)
    expected = inferencer(paths)
    for first, second in zip(*map(in_memory, paths), strict=True):
        assert_close(inferencer([first, second]), expected)
        assert_close(inferencer(first), expected[:1])
    assert_close(found := inferencer(torch.stack([first, second])), expected)
    assert not found.requires_grad


def test_supports_may_be_in_memory_and_their_masks_label_maps(runs, scenes):
    inferencer, (path, labels, value) = FewShotInferencer(runs["svf"].work_dir), support_of(scenes)
    Image.fromarray(own := labels == value).save("own.png")
    (expected,) = inferencer(path, dict(a=[(path, "own.png")]))
    assert 0 < expected.mean() < 1
    masks = Image.fromarray(own), own, torch.tensor(own)[None].float()
    for image, mask in zip(in_memory(path), masks, strict=True):
        np.testing.assert_array_equal(*inferencer(image, dict(a=[(image, mask)])), expected)
    np.testing.assert_array_equal(*inferencer(path, {str(value): [(path, labels)]}), expected)


def test_segment_on_several_devices_and_in_mixed_precision(runs, scenes):
    path, labels, value = support_of(scenes)
    queries, used = sorted(path.parent.iterdir())[:3], set()

    def label_maps(**options):
        inferencer = FewShotInferencer(runs["svf"].work_dir, **options)
        inferencer.model.backbone.register_forward_hook(
            lambda module, _, maps: used.add(
                (module, (torch.ones(1, 1) @ torch.ones(1, 1)).dtype == torch.bfloat16)
            )
        )
        used.clear()
        return np.stack([*inferencer(queries, dict(a=[(path, labels == value)]))])

    expected = label_maps(device="cpu")
    np.testing.assert_array_equal(label_maps(device="cpu,cpu"), expected)
    assert [is_mixed for _, is_mixed in used] == [False, False]
    assert (label_maps(device="cpu", precision="bf16") == expected).mean() > 0.8
    assert any(is_mixed for _, is_mixed in used)


def test_iterators_run_without_autograd_and_leave_it_on_for_the_caller(runs, scenes):
    path, labels, value = support_of(scenes)
    for inferencer, more in (
        (FewShotInferencer(runs["svf"].work_dir), [dict(a=[(path, labels == value)])]),
        (ReconstructionInferencer(runs["mrmae"].work_dir), []),
    ):
        inside = set()
        for layer in inferencer.model.requires_grad_(True).modules():
            layer.register_forward_hook(lambda *_, seen=inside: seen.add(torch.is_grad_enabled()))
        between = [torch.is_grad_enabled() for _ in inferencer([path] * 2, *more)]
        assert (inside, between) == ({False}, [True, True])


@pytest.mark.parametrize("command", ["embed", "reconstruct", "segment"])
def test_damaged_files_cost_no_other_result(runs, scenes, command):
    path, labels, value = support_of(scenes)
    Image.fromarray(labels == value).save("own.png")
    options = ["--image", path, "--mask", "own.png"] * (command == "segment")
    call = [command, runs["svf" if options else "mrmae"].work_dir, "in", *options]
    Path("in").mkdir()
    for name in "02":
        shutil.copy(scenes / f"images/val/00{name}.jpg", f"in/{name}.jpg")
    mmext(*call, "--out", "clean")
    Path("in/1.jpg").write_bytes(path.read_bytes()[:-50])
    Path("in/3.png").symlink_to("gone")
    for flags in ([], ["--json"]):
        result = CliRunner().invoke(app, [*map(str, call), "--out", "out", *flags])
        assert result.exit_code == 1
        assert re.findall(r"Cannot read (\S+):", result.stderr) == ["in/1.jpg", "in/3.png"]
    printed = json.loads(result.stdout)
    assert (printed["pictures"], len(printed["unreadable"])) == (2, 2)
    clean, found = (
        {name: Path(out, name).read_bytes() for name in list_files(Path(out))}
        for out in ("clean", "out")
    )
    assert found == clean
    for name in "02":
        Path(f"in/{name}.jpg").unlink()
    assert re.search(r"No image.*1\.jpg.*3\.png", mmext(*call, "--out", "out", fails=True))


def test_python_raises_where_rows_would_not_line_up(runs, crops):
    (crops / "bad.jpg").touch()
    with pytest.raises(ValueError, match=r"Cannot read .*bad\.jpg"):
        FeatureInferencer(runs["mrmae"].work_dir)(crops)


def test_supports_and_queries_of_12_bits_share_a_scale(runs, scenes):
    inferencer, (path, labels, value) = FewShotInferencer(runs["svf"].work_dir), support_of(scenes)
    bright, seen = np.asarray(Image.open(path)), []
    inferencer.model.backbone.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    pair = np.stack([bright, bright // 8])
    for support, query in (pair, pair.astype(np.uint16) << 4):
        list(inferencer(query, dict(a=[(support, labels == value)])))
    assert_close(seen[2:], seen[:2])


def test_bright_queries_and_a_dark_gallery_of_12_bits_share_a_scale(runs, crops):
    inferencer = ReIDInferencer(runs["spcl"].work_dir)
    bright = np.stack([Image.open(path) for path in sorted(crops.iterdir())[:3]])
    pair = np.stack([bright, bright // 8])
    assert inferencer.search(*pair.astype(np.uint16) << 4) == inferencer.search(*pair)


def test_label_maps_in_tiles_are_those_of_the_whole_image():
    logits = torch.randn(3, 2, 7, 9)
    background, foreground = F.interpolate(logits, (1100, 2100), mode="bilinear").unbind(1)
    margins = torch.cat([torch.zeros(1, 1100, 2100), foreground - background])
    assert (label_map(list(logits), (1100, 2100)) != margins.max(0)[1].numpy()).mean() < 1e-5


def test_a_thin_strip_is_embedded_and_segmented(runs, scenes):
    strip = np.zeros((2, 200_000, 3), np.uint8)
    strip[:, 99_000:101_000] = 200
    features = FeatureInferencer(runs["mrmae"].work_dir)([strip, np.full((8, 8, 3), 200, np.uint8)])
    assert_close(*features)
    path, labels, value = support_of(scenes)
    Image.fromarray(labels == value).save("own.png")
    Image.fromarray(strip).save("a.png")
    result = mmext("segment", runs["svf"].work_dir, "a.png", "--image", path, "--mask", "own.png")
    assert read_image(Path(result["masks"], "a.png")).shape[:2] == (2, 200_000)
    assert read_image(Path(result["overlays"], "a.jpg")).shape[1] == 50_000


def test_search_ranks_by_cosine_and_keeps_names_as_text(runs, crops):
    hostile = Path('=1+1/<img src=x onerror="a">&, \'é.jpg')
    hostile.parent.mkdir()
    shutil.copy(original := min(crops.iterdir()), hostile)
    result = mmext("search", runs["spcl"].work_dir, hostile.parent, crops, "--top", 3)
    rows = list(csv.DictReader(Path(result["table"]).read_text("utf-8").splitlines()))
    inferencer, gallery = ReIDInferencer(runs["spcl"].work_dir), sorted(crops.iterdir())
    order = (inferencer(gallery) @ inferencer(hostile)[0]).argsort(descending=True)[:3]
    assert [Path(row["match"]) for row in rows] == ["../.." / gallery[i] for i in order]
    assert (rows[0]["query"], gallery[order[0]]) == (f"../../{hostile}", original)
    assert original not in dict(inferencer.search(original, crops)[original])

    sources, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, pairs: sources.extend(v for k, v in pairs if k == "src")
    parser.handle_data = text.append
    parser.feed(Path(result["page"]).read_text("utf-8"))
    assert [source[:11] for source in sources] == ["data:image/"] * 4
    assert f"query\n{hostile.name}" in text


def test_the_gallery_index_follows_files_and_model(runs, crops):
    inferencer, counts, index = ReIDInferencer(runs["spcl"].work_dir), [], Path("index.safetensors")
    inferencer.model.backbone.register_forward_hook(lambda _, args, __: counts.append(len(args[0])))
    query, changed, removed, *rest = sorted(crops.iterdir())

    def embedded():
        counts.clear()
        stored, count = inferencer.search(query, crops, 99, index)[query], sum(counts) - 1
        assert dict(stored) == pytest.approx(
            dict(inferencer.search(query, crops, 99)[query]), abs=1e-4
        )
        return count

    assert (embedded(), embedded()) == (len(rest) + 3, 0)
    shutil.copy2(rest[-1], changed)
    removed.unlink()
    assert embedded() == 1
    inferencer.model.neck.feat_bn.bias.data += 1
    assert embedded() == len(rest) + 2


def test_cluster_finds_repeated_images(runs, crops):
    Path("many").mkdir()
    for i, count in enumerate((7, 9, 8)):
        for j in range(count):
            shutil.copy(sorted(crops.iterdir())[5 * i], f"many/{i}_{j}.jpg")
    sweep = mmext("cluster", runs["spcl"].work_dir, "many", "--k1", 9, "--eps", 0.5, "--eps", 0.7)
    assert [row["eps"] for row in sweep["radii"]] == [0.5, 0.7]
    assert not Path("work_dirs").exists()
    result = mmext("cluster", runs["spcl"].work_dir, "many", "--k1", 9)
    rows = csv.DictReader(Path(result["table"]).read_text("utf-8-sig").splitlines())
    assert {(Path(row["path"]).name[0], row["identity"]) for row in rows} == {
        ("0", "2"),
        ("1", "0"),
        ("2", "1"),
    }
    assert len(list(Path(result["sheets"]).iterdir())) == 3


def test_cluster_uses_the_runs_distance_and_the_cameras_in_names(runs, crops):
    inferencer, paths = ReIDInferencer(runs["spcl_beyond"].work_dir), sorted(crops.iterdir())
    cameras = [int(path.name[6]) for path in paths]
    options = dict(k1=6, k2=2, independence=False, compactness=False, cameras=cameras)
    expected = pseudo_labels(inferencer(paths), camera_aware=True, centre_cameras=True, **options)
    found, blind = (inferencer.cluster(crops, cameras=c)[0.6] for c in (None, [0] * len(paths)))
    assert same_partition(np.where(found < 0, 99 + np.arange(len(paths)), found), expected.labels)
    assert found.tolist() != blind.tolist()


@pytest.mark.parametrize("selection", ["top", "random", "sample"])
def test_drawings_are_the_trained_models_in_any_batch(runs, selection, monkeypatch):
    runner, options = runs["mrmae"], {"model.selection": selection}
    batch, model = first_batch(runner), runner.model.eval()
    paths = [sample.img_path for sample in batch["data_samples"][:3]]
    inferencer = ReconstructionInferencer(runner.work_dir, device="cpu,cpu", overrides=options)
    monkeypatch.setattr(Replica, "batch_size", 2)
    found = list(inferencer(paths, seed=5))
    monkeypatch.setattr(model.task, "selection", selection)
    # The draws of an exponential race, from the uniform numbers that a seed gives.
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda x: x.uniform_().log_().neg_())
    for drawing, image in zip(found, model.data_preprocessor(batch)["inputs"].cpu(), strict=False):
        with seeded(5):
            expected = draw_pretext(model.task.cpu(), model.backbone.cpu(), image[None])
        np.testing.assert_allclose(drawing, expected, atol=1)
    model.to(model.data_preprocessor.device)
    (mixed,) = ReconstructionInferencer(runner.work_dir, precision="bf16")(paths[0])
    assert mixed.shape == expected.shape


def test_reconstruct_keeps_namesakes_apart(runs):
    Path("in/sub").mkdir(parents=True)
    for name in ("a.jpg", "a.png", "sub/b.1.jpg"):
        Image.effect_noise((50, 70), 40).save(f"in/{name}")
    folder = Path(mmext("reconstruct", runs["mrmae"].work_dir, "in")["folder"])
    assert {str(p.relative_to(folder)) for p in folder.rglob("*.png")} == {
        "a.jpg.png",
        "a.png.png",
        "sub/b.1.jpg.png",
    }


def test_mistakes_are_named_and_overwrite_nothing(runs, crops):
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("precious")
    search = ["search", runs["spcl"].work_dir, crops, crops]
    assert "holds other files" in mmext(*search, "--out", "mine", fails=True)
    assert "would mix with the input" in mmext(*search, "--out", crops / "out", fails=True)
    assert "Cannot use the device" in mmext(*search, "--device", "cuda:99", fails=True)
    assert "holds a MRMAE" in mmext("cluster", runs["mrmae"].work_dir, crops, fails=True)
    assert Path("mine/results.csv").read_text() == "precious"

    table = Path(mmext(*search)["table"])
    table.write_text("corrected")
    assert "changed ones: results.csv" in mmext(*search, fails=True)


def onnx_output(weights, *options, **inputs):
    assert mmext("export", weights, "a.onnx", *options)["largest_difference"] < 1e-3
    return onnxruntime.InferenceSession("a.onnx").run(
        None, {k: v.float().numpy() for k, v in inputs.items()}
    )[0]


@pytest.mark.parametrize("method", ["spcl", "spcl_beyond"])
def test_the_exported_embedder_takes_plain_rgb(runs, crops, method):
    path = min(crops.iterdir())
    rgb = Image.fromarray(read_image(path)[..., ::-1]).resize((16, 32), Image.Resampling.BICUBIC)
    found = onnx_output(
        runs[method].work_dir, images=torch.tensor(np.array(rgb)).permute(2, 0, 1)[None]
    )
    np.testing.assert_allclose(found, ReIDInferencer(runs[method].work_dir)(path), atol=1e-4)


def test_the_exported_classifier(shapes):
    runner = make_runner(
        FINETUNE, "run", {"data_root": str(shapes), "checkpoint": None, "train_cfg.max_epochs": 1}
    )
    torch.nn.init.normal_(runner.train().head.fc.weight, std=0.3)
    runner.save_checkpoint("run", "epoch_2.pth")
    batch = first_batch(runner)
    found = onnx_output("run", images=batch["inputs"].flip(1))
    expected = torch.stack([sample.pred_score for sample in runner.model.eval().test_step(batch)])
    np.testing.assert_allclose(found, expected.detach().cpu(), atol=1e-4)


@pytest.mark.parametrize("head", ["baseline_r50-in1k", "pfenet_r50-in1k", "bam_r50-psp"])
def test_the_exported_few_shot_segmentor(scenes, resnet_file, head):
    config = f"svf/own/svf_{head}_1xb8-50e_own.py"
    options = svf.quick(config, scenes, resnet_file, **{"test_dataloader.dataset.shots": 2})
    runner = make_runner(config, "run", options)
    for backbone in filter(None, (runner.model.backbone, runner.model.base_backbone)):
        backbone.load_state_dict(torch.load(resnet_file))
    runner.save_checkpoint("run", "epoch_1.pth", save_optimizer=False, save_param_scheduler=False)
    batch = first_batch(runner)
    rgb = {key: batch["inputs"][key].flip(-3) for key in ("query", "supports")}
    found = onnx_output("run", "--shots", 2, **{**batch["inputs"], **rgb})
    with torch.no_grad():
        expected = runner.model.eval()(runner.model.data_preprocessor(batch)["inputs"])
    np.testing.assert_allclose(found, expected.cpu(), atol=1e-4)


def test_a_copied_config_trains_logs_to_tensorboard_and_tests(shapes):
    name = Path(FINETUNE).stem
    assert name in mmext("configs", "mrmae/folder")["config"]
    assert f"Did you mean {name}?" in mmext("train", name[:-1], fails=True)
    mmext("configs", name, "--out", "mine.py")
    assert "_base_" not in Path("mine.py").read_text()
    edits = f"\ndata_root = '{shapes}'\ncheckpoint = None\ntrain_cfg['max_epochs'] = 1\n"
    edits += "visualizer['vis_backends'] = [dict(type='TensorboardVisBackend')]\n"
    Path("mine.py").write_text(Path("mine.py").read_text() + edits)
    trained = mmext("train", "mine.py", "--work-dir", "run")
    assert list(Path("run").rglob("events.out.tfevents*"))
    saved = Path("run/mine.py").read_text()
    tested = mmext("test", "mine.py", "run", "--work-dir", "run")
    assert tested["accuracy/top1"] == trained["accuracy/top1"]
    assert Path("run/mine.py").read_text() == saved


def test_every_command_has_an_example():
    names = [
        c.name or c.callback.__name__
        for g in app.registered_groups
        for c in g.typer_instance.registered_commands
    ]
    assert len(names) == 18
    for name in names:
        assert f"Example: mmext {name}" in CliRunner().invoke(app, [name, "--help"]).output
