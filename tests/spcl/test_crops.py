"""Own re-ID data in the forms in which trackers and labelling tools leave it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmext.data.crops import Crop, Cutter, concurrent_tracklets, read_crops, read_splits
from mmext.messages import Unlabelled
from mmext_spcl.datasets import OwnReID, SpCLDataset
from tests.helpers import lay_out, make_runner
from tests.spcl.layouts import BOXES, mot, write_frames
from tests.spcl.small import quick

OWN = "spcl/own/spcl_r18_1xb32-15e_own.py"


def described(root, split="train", **options):
    dataset = OwnReID(root, split, serialize_data=False, **options)
    return {Path(row["img_path"]).name: row for row in dataset.data_list}


def groups(rows, key):
    """The names that share each value, whatever the values are."""
    values = {row[key] for row in rows.values()}
    return sorted(sorted(name for name in rows if rows[name][key] == value) for value in values)


@pytest.mark.parametrize(
    "folders",
    [
        ("bounding_box_train", "query", "bounding_box_test"),
        ("Market/bounding_box_train", "Market/query", "Market/bounding_box_test"),
        ("image_train", "image_query", "image_test"),
        ("Training/images", "Queries/images", "Gallery/images"),
        ("train", "test/query", "test/gallery"),
    ],
)
def test_names_like_market_1501s_give_identities_and_cameras(tmp_path, folders):
    train, query, gallery = folders
    lay_out(tmp_path, f"{train}/0001_c1s1_1.jpg", f"{train}/-1_c2s1_1.jpg")
    lay_out(tmp_path, f"{query}/Copy of 0007_c1s1_1.jpg")
    lay_out(tmp_path / gallery, "0007_c1_f2.jpg", "7_c002_3.jpg", "0000_c2.jpg", "-1_c1s1_1.jpg")
    assert [row["identity"] for row in described(tmp_path).values()] == [None, "1"]
    rows = described(tmp_path, "test")
    assert {name: (r["identity"], r["camera"], r["is_query"]) for name, r in rows.items()} == {
        "Copy of 0007_c1s1_1.jpg": ("7", 0, True),
        "0007_c1_f2.jpg": ("7", 0, False),
        "7_c002_3.jpg": ("7", 1, False),
        "0000_c2.jpg": ("0", 1, False),
    }


def test_a_query_without_a_camera_does_not_switch_the_rule_off(tmp_path):
    lay_out(tmp_path, "query/7/odd.jpg", "test/7/7_c1.jpg", "test/7/7_c2.jpg", "test/8/8_c2.jpg")
    with pytest.raises(ValueError, match=r"these do not: .*odd\.jpg.*cameras=False"):
        OwnReID(tmp_path, "test")
    assert len(groups(described(tmp_path, "test", cameras=False), "camera")) == 4
    assert len(OwnReID(tmp_path, "test", **OwnReID.released_options)) == 4


@pytest.mark.parametrize(
    "classes",
    [("0", "2"), ("person", "car"), ("0", "0"), ("crops/0", "crops/2"), ("a/car", "b/car")],
)
def test_a_trackers_folders_are_tracks(tmp_path, classes):
    lay_out(tmp_path, *(f"{classes[t % 2]}/{t}/{t}_{i}.jpg" for t in range(4) for i in range(2)))
    rows, tracks = described(tmp_path, "test"), [[f"{t}_0.jpg", f"{t}_1.jpg"] for t in range(4)]
    assert groups(rows, "gt_label") == groups(rows, "tracklet") == tracks


@pytest.mark.parametrize(
    "paths",
    [
        [*(f"{t % 2 * 2}/{t}/{t}.jpg" for t in range(4)), "0/stray.jpg"],
        [f"{name}/{name}_{t}/{name}{t}.jpg" for name in ("person", "car") for t in range(2)],
    ],
)
def test_classes_are_never_scored_as_identities(tmp_path, paths):
    assert len(groups(described(lay_out(tmp_path, *paths)), "tracklet")) >= 4
    with pytest.raises(Unlabelled):
        OwnReID(tmp_path, "test")


def test_folders_with_two_readings_train_but_need_a_layout_to_be_scored(tmp_path):
    lay_out(tmp_path, "ann/1/a.jpg", "ann/2/b.jpg", "bo/3/c.jpg", "bo/3/d.jpg")
    assert {row["gt_label"] for row in described(tmp_path).values()} == {-1}
    with pytest.raises(Unlabelled, match="'class/track' or 'identity/track'"):
        OwnReID(tmp_path, "test")
    rows = described(tmp_path, "test", layout="identity/track")
    assert groups(rows, "gt_label") == [["a.jpg", "b.jpg"], ["c.jpg", "d.jpg"]]
    assert groups(rows, "tracklet") == [["a.jpg"], ["b.jpg"], ["c.jpg", "d.jpg"]]


def test_folders_that_disagree_with_the_names_need_a_layout(tmp_path):
    lay_out(tmp_path, "day1/1_c1.jpg", "day1/2_c1.jpg", "day2/1_c2.jpg", "day2/2_c2.jpg")
    with pytest.raises(Unlabelled, match="'other' or 'identity'"):
        OwnReID(tmp_path, "test")
    rows = described(tmp_path, "test", layout="other")
    assert groups(rows, "gt_label") == [["1_c1.jpg", "1_c2.jpg"], ["2_c1.jpg", "2_c2.jpg"]]


def test_folders_named_after_cameras_are_no_identities(tmp_path):
    rows = described(lay_out(tmp_path / "a", "cam1/a.jpg", "cam1/b.jpg", "cam2/c.jpg"))
    assert [(row["gt_label"], row["camera"]) for row in rows.values()] == [
        (-1, 0),
        (-1, 0),
        (-1, 1),
    ]
    rows = described(lay_out(tmp_path / "b", "ann/cam1/a.jpg", "ann/cam2/b.jpg", "bo/cam2/c.jpg"))
    assert [(row["gt_label"], row["camera"]) for row in rows.values()] == [(0, 0), (0, 1), (1, 1)]


def test_na_is_no_identity_but_nan_is_a_name(tmp_path):
    names = ["NA", "N/A", "nan", "#N/A", "NULL", "-1.0", "", "Nan"]
    lay_out(tmp_path, *(f"{i}.jpg" for i in range(len(names))))
    lines = [f"{i}.jpg,{name}" for i, name in enumerate(names)]
    (tmp_path / "list.csv").write_text("\n".join(["path,identity", *lines]))
    assert [crop.identity for crop in read_crops(tmp_path / "list.csv")] == [None] * 7 + ["Nan"]


def test_a_trained_crop_in_the_gallery_is_refused(tmp_path):
    lay_out(tmp_path, "train/a.jpg", "query/1_c1.jpg", "gallery/1_c2.jpg", "gallery/2_c2.jpg")
    for name in ("query/1_c1.jpg", "gallery/1_c2.jpg"):
        (tmp_path / name).write_text("a query may be in the gallery")
    assert len(OwnReID(tmp_path)) == 1
    shutil.copy(tmp_path / "gallery/1_c2.jpg", tmp_path / "train/a.jpg")
    with pytest.raises(ValueError, match="same image is in"):
        OwnReID(tmp_path)
    assert len(OwnReID(tmp_path, **OwnReID.released_options)) == 1


def test_a_released_run_keeps_its_fingerprint_and_cameras(tmp_path):
    """The digest is the one that the first release computes for these folders."""
    lay_out(tmp_path / "s", "0/1/a.jpg", "0/2/b.jpg", "2/3/c.jpg", "2/4/d.jpg", "2/4/e.heic")
    lay_out(tmp_path / "t", "training/1_c1.jpg", "training/2_c2.jpg", "valid/odd.jpg")
    source, target = (
        dict(type="mmdet.OwnReID", data_root=tmp_path / name, **OwnReID.released_options)
        for name in "st"
    )
    dataset = SpCLDataset([], [], target, source)
    assert dataset.fingerprint().hex()[:16] == "aaf39704c302b324"
    assert dataset.target.cameras.tolist() == [-1] * 3


def table(root, header, cells):
    frames = sorted((root / "img1").iterdir())
    rows = [(f"img1/{frames[f].name}", t, *cells(x, y, w, h)) for f, t, x, y, w, h in BOXES]
    (root / "boxes.csv").write_text("\n".join([header, *(",".join(map(str, r)) for r in rows)]))
    return root / "boxes.csv"


def coco(root):
    frames = sorted((root / "img1").iterdir())
    objects = [
        dict(id=i, image_id=f, category_id=1, bbox=box, attributes=dict(track_id=t))
        for i, (f, t, *box) in enumerate(BOXES)
    ]
    images = [dict(id=i, file_name=frame.name) for i, frame in enumerate(frames)]
    content = dict(images=images, annotations=objects, categories=[dict(id=1, name="person")])
    (root / "annotations").mkdir()
    (root / "annotations/instances_default.json").write_text(json.dumps(content))
    return root / "annotations/instances_default.json"


FORMS = {
    "MOT sequence": mot,
    "MOT sequences": lambda root: mot(root).parent,
    "MOT file": lambda root: mot(root) / "gt/gt.txt",
    "tracker from 0": lambda root: mot(root, 0, "{f} {t} {x}.2 {y} {w} {h} 0.9 -1 -1 -1"),
    "MOT with a header": lambda root: mot(root, header="\ufeffframe,id,x,y,w,h,conf,cls,vis\n"),
    "CSV sizes": lambda root: table(root, "path,track,x,y,width,height", lambda *box: box),
    "CSV in its folder": lambda root: table(root, "path,track,x,y,w,h", lambda *box: box).parent,
    "CSV corners": lambda root: table(
        root,
        "filename,track_id,width,height,xmin,ymin,xmax,ymax",
        lambda x, y, w, h: (96, 64, x, y, x + w, y + h),
    ),
    "CSV shares": lambda root: table(
        root,
        "path,track,x_center,y_center,w,h",
        lambda x, y, w, h: ((x + w / 2) / 96, (y + h / 2) / 64, w / 96, h / 64),
    ),
    "COCO file": coco,
    "COCO in its folder": lambda root: coco(root).parents[1],
}


@pytest.mark.parametrize("names", ["{:06}.png", "frame_{}.png"])
@pytest.mark.parametrize("form", FORMS)
def test_boxes_give_the_same_crops_in_every_form(tmp_path, form, names):
    frames = write_frames(tmp_path / "walk", names, first=int("06" in names))
    source = FORMS[form](tmp_path / "walk")
    load = [dict(type="LoadImageFromFile")]
    dataset = OwnReID(source, "test", pipeline=load, serialize_data=False)
    assert len(dataset) == len(read_crops(source)) == len(BOXES)
    tracks = set()
    for sample, (frame, track, x, y, w, h) in zip(dataset, BOXES, strict=True):
        np.testing.assert_array_equal(
            sample["img"][..., ::-1], frames[frame][y : y + h, max(x, 0) : x + w]
        )
        tracks.add((track, sample["tracklet"], sample["gt_label"]))
    assert len(tracks) == len({number for _, number, _ in tracks}) == 3
    crops = read_crops(source)
    assert [crop.frame - crops[0].frame for crop in crops] == [frame for frame, *_ in BOXES]
    assert len(concurrent_tracklets(crops)) == 3
    assert {crop.label for crop in crops} == {None}


@pytest.mark.parametrize(
    ("name", "together"),
    [
        ("{frame}", True),
        ("id{track}_{frame:05}", True),
        ("{frame}_{track}", True),
        ("cam1_{frame}", True),
        ("000{track}_c1s1_{frame:06}_00", True),
        ("{track}_{count}", False),
        ("video{track}_{frame}", False),
    ],
)
def test_a_trackers_file_names_give_frames_unless_they_only_count(tmp_path, name, together):
    frames = {1: (10, 20, 30, 40, 200, 210), 2: (15, 25), 3: (100, 110), 4: (210, 220)}
    for track, seen in frames.items():
        stems = (name.format(track=track, frame=f, count=i) for i, f in enumerate(seen))
        lay_out(tmp_path / f"person/{track}", *(f"{stem}.jpg" for stem in stems))
    crops = read_splits(tmp_path, "class/track")[""].crops
    assert concurrent_tracklets(crops) == ({("1", "2"), ("1", "4")} if together else set())


def test_a_table_may_be_partly_labelled_and_give_frames(tmp_path):
    rows = ["a.jpg,1,door,1,5", "b.jpg,,door,2,5.0", "c.jpg,,yard,1,5", "d.jpg,ann,door,3,6"]
    lay_out(tmp_path, *(row[:5] for row in rows))
    (tmp_path / "list.csv").write_text("\n".join(["path,identity,camera,track,frame", *rows]))
    crops = read_crops(tmp_path / "list.csv")
    assert [crop.label for crop in crops] == ["1", None, None, "ann"]
    assert concurrent_tracklets(crops) == {("door/1", "door/2")}


def test_ignored_and_invisible_boxes_are_left_out(tmp_path):
    write_frames(tmp_path)
    extra = "1,7,5,5,9,9,0,7,1\n1,8,6,6,9,9,1,1,0\n1,9,200,5,9,9,1,1,1\n"
    assert len(read_crops(mot(tmp_path, header=extra))) == len(BOXES)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("9,1,5,5,9,9,1,1,1\n", "no image for these frames .*: 9"),
        ("1,1,5,5,9\n", "line 1: expected frame"),
        ("# frame,id,x1,y1,x2,y2\n", "line 1: the columns must be"),
    ],
)
def test_bad_mot_text_names_the_cause(tmp_path, header, cause):
    write_frames(tmp_path)
    with pytest.raises((ValueError, OSError), match=cause):
        read_crops(mot(tmp_path, header=header))


def test_sequences_share_ids_only_when_told(tmp_path):
    for seed, name in enumerate(("train/walk", "test/cam1", "test/cam2")):
        write_frames(tmp_path / name, seed=seed)
        mot(tmp_path / name)
    assert len(OwnReID(tmp_path)) == len(BOXES)
    with pytest.raises(Unlabelled, match="shared_ids"):
        OwnReID(tmp_path, "test")
    for shared, counts in ((True, [(8, 8)] * 3), (False, [(4, 4)] * 6)):
        assert [*OwnReID(tmp_path, "test", shared_ids=shared).class_counts().values()] == counts


def test_finished_crops_are_not_cut_again(tmp_path):
    Image.new("RGB", (20, 40)).save(tmp_path / "a.png")
    (tmp_path / "list.csv").write_text("path,x,y,w,h\na.png,5,5,20,40")
    assert [crop.place for crop in read_crops(tmp_path / "list.csv")] == [(f"{tmp_path}/a.png", ())]
    (tmp_path / "list.csv").write_text("path,x,y,w,h\na.png,300,5,60,120")
    with pytest.raises(ValueError, match=r"line 2: .*outside the 20x40 image.*boxes=False"):
        OwnReID(tmp_path / "list.csv")
    assert len(OwnReID(tmp_path / "list.csv", boxes=False)) == 1


def test_a_frame_is_decoded_once_while_its_crops_fit_in_memory(monkeypatch):
    crops = [Crop(name, box=(i, 0, i + 1, 4)) for i in range(3) for name in "ab"]
    for limit, decodings in ((24, "ab"), (23, "ababab")):
        monkeypatch.setattr("mmext.data.crops.crop._CACHE_BYTES", limit)
        read = []
        cut = Cutter(crops, lambda path, read=read: read.append(path) or np.eye(4, dtype=np.uint8))
        assert [cut(crop).argmax() for crop in crops] == [0, 0, 1, 1, 2, 2]
        assert "".join(read) == decodings


def test_frames_train_and_score_exactly_as_their_crops_do(tmp_path):
    frames = write_frames(tmp_path / "frames")
    (tmp_path / "crops").mkdir()
    lines = ["path,identity"]
    for i, (frame, track, x, y, w, h) in enumerate(BOXES):
        Image.fromarray(frames[frame][y : y + h, max(x, 0) : x + w]).save(
            tmp_path / f"crops/{i:02}.png"
        )
        lines.append(f"{i:02}.png,{track}")
    (tmp_path / "crops/list.csv").write_text("\n".join(lines))
    results = []
    for i, root in enumerate((mot(tmp_path / "frames"), tmp_path / "crops/list.csv")):
        options = {"default_hooks.memory.k1": 3, "default_hooks.memory.k2": 1}
        options["default_hooks.memory.constraints"] = False  # only the frames have tracklets
        options["test_evaluator.picture"] = str(tmp_path / f"{i}.png")
        runner = make_runner(OWN, tmp_path / str(i), {**quick(root), **options})
        features = runner.train().memory.features.tolist()
        results.append((features, runner.test()["reid/mAP"], (tmp_path / f"{i}.png").read_bytes()))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("rows", "tracklets"),
    [
        (["mon/0.jpg,1,0", "tue/0.jpg,1,0"], None),
        (["mon/0.jpg,1,0", "mon/1.jpg,1,1", "tue/0.jpg,1,50"], None),
        (["frame0/a.jpg,1,0", "frame1/a.jpg,1,1"], 1),
        (["mon/0.jpg,1,0", "mon/1.jpg,1,1", "tue/0.jpg,2,0"], 2),
    ],
)
def test_a_tracklet_id_that_two_videos_may_share_needs_a_video_column(tmp_path, rows, tracklets):
    lay_out(tmp_path, *(row.partition(",")[0] for row in rows))
    table = tmp_path / "crops.csv"
    table.write_text("\n".join(["path,tracklet,frame", *rows]))
    if tracklets is None:
        with pytest.raises(ValueError, match="Add a video column"):
            read_crops(table)
        table.write_text("\n".join(["video,path,tracklet,frame", *(f"{r[:3]},{r}" for r in rows)]))
    assert len({crop.tracklet for crop in read_crops(table)}) == (tracklets or 2)


def test_sequences_of_one_name_in_two_splits_stay_apart(tmp_path):
    for split in ("train", "test"):
        write_frames(tmp_path / split / "door")
        mot(tmp_path / split / "door")
    crops, tracks = read_crops(tmp_path), {track for _, track, *_ in BOXES}
    assert {crop.video for crop in crops} == {"train/door", "test/door"}
    assert len({crop.tracklet for crop in crops}) == 2 * len(tracks)
    assert {crop.label for crop in crops} == {None}
