"""`experiment`, on small imported features."""

import csv
import json
import shutil
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from lasvad.data import InputError, Video, read_dataset
from lasvad.data.datasets.splits import cross_validation_folds
from lasvad.pipeline import evaluate, experiment, import_features, manifest
from lasvad.pipeline.cli import commands as cli

QUICK = {"epochs": 2, "resamples": 200, "workers": 1, "device": "cpu", "progress": False}
AWKWARD = "=50% a_b | $\\x$ & <b>"
PLUGIN = """
import os
from lasvad.models import register_head
from lasvad.models.heads.registry import HEADS

@register_head("fragile")
class Fragile(HEADS.find("mil")):
    class Config(HEADS.find("mil").Config):
        fault: str = "no"

    def training_step(self, *batch):
        if self.config.fault == "exit":
            os._exit(3)
        if self.config.fault == "raise":
            raise RuntimeError("broken on purpose")
        return super().training_step(*batch)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A manifest, a store `signal` in which events stand out, and a store `noise` in which they do not."""
    folder = tmp_path_factory.mktemp("data")
    random = np.random.default_rng(0)
    lines = ["video,label,split,frames,events,group"]
    for number in range(48):
        label, events = ("fire", "64-128") if number % 2 else ("normal", "")
        lines.append(
            f"v{number:02d}.mp4,{label},{'test' if number >= 32 else 'train'},192,{events},{number // 2}"
        )
        for name, shift in (("signal", 4), ("noise", 0)):
            values = random.normal(size=(12, 16)).astype(np.float32)
            values[4:8, :8] += shift * (number % 2)
            (folder / f"{name}-files").mkdir(exist_ok=True)
            np.save(folder / f"{name}-files/v{number:02d}.npy", values)
    (folder / "videos.csv").write_text("\n".join(lines))
    for name in ("signal", "noise"):
        import_features(
            folder / "videos.csv", folder / name, features=folder / f"{name}-files", progress=False
        )
    return folder


def compare(data, output, dataset=None, **options):
    rows = {"noise": {"store": data / "noise"}, AWKWARD: {"store": data / "signal"}}
    options = QUICK | {"rows": rows, "head": "mil", "set": "learning_rate=0.01", "seeds": 2} | options
    return experiment(dataset or data / "videos.csv", output, **options)


@pytest.fixture(scope="module")
def done(data):
    return compare(data, data / "done")


def lines_of(folder):
    with (Path(folder) / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_runs_figures_are_those_of_evaluate(data, done):
    line = lines_of(done.folder)[1]
    alone = evaluate(data / "videos.csv", model=done.folder / line["run"], store=data / "noise", resamples=0)
    assert (line["row"], line["seed"]) == ("noise", "1")
    assert (float(line["auc"]), float(line["video_auc"])) == pytest.approx((alone.auc, alone.video_auc))
    record = json.loads((done.folder / line["run"] / "run.json").read_text())
    assert float(line["val_auc"]) == record["outcome"]["validation"]["auc"]
    assert max([*record["train"], *record["val"]]) == "v31.mp4"


def test_rows_have_a_mean_a_spread_and_a_paired_difference(done):
    noise, signal_row = done.rows
    aucs = [run.figures["auc"] for run in done.runs[:2]]
    assert (noise.mean["auc"], noise.std["auc"]) == pytest.approx((np.mean(aucs), np.std(aucs, ddof=1)))
    gap = signal_row.differences["auc"]
    assert gap.value == pytest.approx(signal_row.mean["auc"] - noise.mean["auc"])
    assert 0 < gap.low < gap.value < gap.high
    assert gap.p_value == 2 / 201


def test_names_stay_text_in_every_file(done):
    assert lines_of(done.folder)[2]["row"] == f"'{AWKWARD}"
    assert r"| =50% a\_b \| \$\\x\$ \& \<b\> |" in (done.folder / "table.md").read_text()
    latex = r"=50\% a\_b \textbar{} \$\textbackslash{}x\$ \& \textless{}b\textgreater{} & "
    assert latex in (done.folder / "differences.tex").read_text()
    assert "<b>" not in done._repr_html_()
    drawn = sorted(path.name.partition("-v3")[0] for path in (done.folder / "figures").glob("*.pdf"))
    assert drawn == ["precision-recall.pdf", "roc.pdf", "video"]


def test_only_new_runs_are_made_and_equal_rows_share_theirs(data, done, tmp_path):
    folder = shutil.copytree(done.folder, tmp_path / "moved")
    (folder / done.runs[0].run).with_suffix(".json").unlink()  # as if killed before it was measured
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("weights.safetensors")}
    rows = {"first": {"store": data / "noise"}, "same": {"store": data / "noise", "batch_size": 64}}
    result = compare(data, folder, rows=rows, seeds=3)
    after = {path: path.stat().st_mtime_ns for path in folder.rglob("weights.safetensors")}
    assert len(after) == 5
    assert before.items() <= after.items()
    assert result.runs[0].figures == done.runs[0].figures
    gap = result.rows[1].differences["auc"]
    assert (gap.low, gap.high, gap.p_value) == (0, 0, 1)


def test_another_experiments_folder_is_refused(data, done):
    videos = read_dataset(data / "videos.csv")
    relabelled = [replace(videos[0], labels=("fire",)), *videos[1:]]
    before = (done.folder / "results.csv").read_bytes()
    for options in ({"epochs": 3}, {"folds": 2}, {"protocol": "rtfm"}, {"dataset": relabelled}):
        with pytest.raises(InputError, match="holds another experiment"):
            compare(data, done.folder, **options)
    assert (done.folder / "results.csv").read_bytes() == before
    with pytest.raises(InputError, match="already holds"):
        compare(data, data / "noise-files")


def test_a_deleted_run_is_trained_again(data, tmp_path):
    options = {"rows": (), "store": data / "noise", "seeds": 1}
    (run,) = compare(data, tmp_path, **options).runs
    shutil.rmtree(tmp_path / run.run)
    compare(data, tmp_path, **options)
    assert (tmp_path / run.run / "run.json").is_file()


def test_folds_pool_unseen_videos_and_leave_test_rows_alone(data, tmp_path):
    result = compare(data, tmp_path, rows=(), store=data / "noise", folds=3, seeds=1)
    held, scores, truth = [], [], []
    for run in result.runs:
        record = json.loads((tmp_path / run.run / "run.json").read_text())
        with np.load((tmp_path / run.run).with_suffix(".npz")) as file:
            ids = file["ids"].tolist()
            scores += file["scores"].tolist()
        assert sorted([*record["train"], *record["val"], *ids]) == [f"v{n:02d}.mp4" for n in range(32)]
        held += ids
        truth += [int(name[1:3]) % 2 and 4 <= snippet < 8 for name in ids for snippet in range(12)]
    assert len(set(held)) == len(held) == 32
    assert result.rows[0].mean["auc"] == pytest.approx(roc_auc_score(truth, scores))


def test_streams_are_compared_alone_and_joined_on_the_same_videos(data, tmp_path):
    most = read_dataset(data / "videos.csv")[:-1]
    import_features(most, tmp_path / "most", features=data / "signal-files", progress=False)
    vary = f"store={data / 'noise'},{data / 'noise'}+{tmp_path / 'most'}"
    settings = {"learning_rate": 0.01, "val_fraction": 0}
    result = compare(data, tmp_path / "out", rows=(), vary=vary, set=settings, seeds=1)
    assert (list(result.failed), result.videos) == (["v47.mp4"], 15)
    assert result.rows[1].differences["auc"].low > 0
    assert "val_auc" not in result.rows[1].mean


def test_processes_load_plugins_and_outlive_failed_runs(data, done, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "fragile.py").write_text(PLUGIN)
    arguments = ["experiment", data / "videos.csv", "-o", tmp_path / "out", "--store", data / "noise"]
    arguments += ["--plugin", tmp_path / "fragile.py", "--set", "learning_rate=1e-2", "--head", "fragile"]
    arguments += ["--row", "dies: fragile.fault=exit", "--row", "fragile.fault=raise", "--row", "works"]
    with pytest.raises(SystemExit) as stop:
        cli.main(
            [*map(str, arguments), *["--epochs", "2", "--seeds", "1", "--workers", "2", "--device", "cpu"]]
        )
    assert stop.value.code == 1
    dies, raises, works = lines_of(tmp_path / "out")
    assert "its process ended" in dies["error"]
    assert "broken on purpose" in raises["error"]
    assert float(works["auc"]) == done.runs[0].figures["auc"]
    assert "dies (0 of 1 seeds)" in capsys.readouterr().out


def test_raw_videos_are_extracted_once_and_a_broken_one_leaves_every_row(tiny, tmp_path):
    for number in range(12):
        write_video(tmp_path / "videos" / ("fire" if number % 2 else "normal") / f"{number}.mp4", 20 + number)
    (tmp_path / "videos/fire/broken.mp4").write_text("no video")
    options = QUICK | tiny | {"vary": {"train": [False, True]}, "folds": 2, "seeds": 1}
    result = experiment(tmp_path / "videos", tmp_path / "out", **options)
    assert list(result.failed) == ["fire/broken.mp4"]
    assert [("video_auc" in row.mean, "val_video_auc" in row.mean) for row in result.rows] == [
        (True, False),
        (True, True),
    ]
    assert len({path.parent for path in (tmp_path / "out").rglob("*.h5")}) == 1

    store = next((tmp_path / "out").rglob("*.h5")).parent
    options |= {"vary": {"stride_seconds": [0.3, 0.7]}, "rows": ["untrained: train=off"], "store": store}
    with pytest.raises(InputError, match="stride"):
        experiment(tmp_path / "videos", tmp_path / "strides", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "lasvad.widht=8,16"}, "did you mean 'lasvad.width'"),
        ({"vary": "stores=a,b"}, "did you mean 'store'"),
        ({"vary": "store=a,b"}, "no such store"),
        ({"vary": "preset=none,ucf"}, "unknown preset"),
        ({"vary": "seed=1,2"}, "give --seeds"),
        ({"vary": "head=mil,mil"}, "repeated"),
        ({"vary": "epochs=1,2", "epochs": 3}, "also given"),
        ({"vary": "tacnet.motion=on,off"}, "would change nothing"),
        ({"rows": ["a: epochs=1", "a: epochs=2"]}, "two rows"),
        ({"rows": ["a: head=tacnet", "b: tacnet.motion=off"]}, "the row 'b'.*would change nothing"),
        ({"vary": "backbone.blocks=1,4"}, "add --finetune"),
        ({"store": ["rgb", "flwo"]}, "no such store"),
        ({"folds": 17}, "too few independent videos"),
        ({"plot_video": "v33"}, "did you mean 'v33.mp4'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        experiment(data / "videos.csv", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@given(
    st.integers(2, 5),
    st.lists(st.integers(5, 12), min_size=2, max_size=4),
    st.integers(1, 3),
    st.integers(0, 9),
)
def test_folds_keep_groups_whole_and_share_out_every_class(count, group_counts, size, seed):
    videos = []
    for label, group_count in zip(["normal", "a", "b", "c"], group_counts, strict=False):
        for number in range(group_count * size):
            videos.append(Video(f"{label}{number}", "x.mp4", label, group=f"{label}{number // size}"))
    folds = cross_validation_folds(videos, "videos", count, seed)
    assert folds == cross_validation_folds(videos[::-1], "videos", count, seed)
    assert Counter(video for fold in folds for video in fold) == Counter(videos)
    assert sum(len({video.group for video in fold}) for fold in folds) == sum(group_counts)
    for labels in {video.labels for video in videos}:
        shares = [sum(video.labels == labels for video in fold) for fold in folds]
        assert max(shares) - min(shares) <= 2 * size


@pytest.mark.shared
def test_the_manuals_validation_videos_are_marked_on_request(shared, tmp_path):
    def splits(path):
        return {video.path.name: video.split for video in read_dataset(path)}

    annotations = shared / "data/ucf-crime/official"
    marked = manifest("ucf-crime", tmp_path / "val.csv", annotations=annotations, validation=True)
    assert splits(marked.path) == splits(shared / "data/ucf-crime/manifest.csv")
    assert manifest("ucf-crime", tmp_path / "plain.csv", annotations=annotations).videos.keys() == {
        "train",
        "test",
    }
