"""Training a site model, on made-up features and motion under the tiny recipe."""

import json
import math
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers.stores import labelled_store, video_features, write_store
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from lasvad.data import InputError, Store, Timeline, Video
from lasvad.data.datasets.video import Interval
from lasvad.data.store.motion import BRIGHTNESS, MOTION_SHAPE, SPEED
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.pipeline import Detector, detect, evaluate, inspect, train
from lasvad.pipeline.cli import commands, summaries
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.evaluation.cases import join
from lasvad.pipeline.evaluation.false_alarms import NormalFootage
from lasvad.pipeline.evaluation.protocols import PROTOCOLS
from lasvad.pipeline.experiments.rows import plan_rows
from lasvad.pipeline.live.causal import Replay
from lasvad.pipeline.site.calibration import fit_calibration, needed_hours, promised_threshold
from lasvad.pipeline.site.corrections import corrected, remember_ordinary, usual_distance
from lasvad.pipeline.site.departures import HeldOutUsual
from lasvad.pipeline.site.folds import deal
from lasvad.pipeline.site.usual_footage import appearances

SNIPPET_SECONDS = 16 / 25
INCIDENT = slice(20, 30)


def filmed(name, seed, *, camera=0, look=None, speed=0.1, length=60):
    """Something crosses row 8 of the grid throughout. During `INCIDENT` it has this speed and this look."""
    random = np.random.default_rng([seed, 1])
    features = np.random.default_rng(camera).normal(size=32) + 0.15 * random.normal(size=(length, 1, 32))
    if look is not None:
        features[INCIDENT] += 0.5 * np.random.default_rng([look, 2]).normal(size=32)
    motion = np.zeros((length, *MOTION_SHAPE), np.float16)
    motion[..., BRIGHTNESS] = np.random.default_rng(camera).uniform(0.2, 0.8, MOTION_SHAPE[:2])
    speeds = 0.1 * random.uniform(0.8, 1.2, length)
    speeds[INCIDENT] *= speed / 0.1
    for value in (0, SPEED):
        motion[np.arange(length), 8, (np.arange(length) + seed) % 12, value] = speeds
    return replace(video_features(name, features), motion=motion)


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny):
    """Videos by the first word of their names, their store, and a function that trains on them."""
    folder = tmp_path_factory.mktemp("site")
    kinds = {
        "normal": (10, (), {}),
        "later": (3, (), {}),
        "elsewhere": (6, (), {"camera": 1}),
        "cleaner": (2, (), {"look": 3}),
        "runner": (8, "running", {"speed": 1.0}),
        "spill": (8, "spill", {"look": 1}),
        "parcel": (8, "parcel", {"look": 2}),
    }
    videos, stored = {}, []
    for kind, (count, labels, how) in kinds.items():
        events = (Interval(16 * INCIDENT.start, 16 * INCIDENT.stop),) if labels else ()
        names = [f"{kind}{number}.mp4" for number in range(count)]
        videos[kind] = [Video(name, folder / name, labels, events=events) for name in names]
        stored += [filmed(name, len(stored) + number, **how) for number, name in enumerate(names)]
    recipe = load_recipe(tiny["recipe"]).model_copy(update={"motion": True})
    store = write_store(
        folder / "store", stored, FeatureExtractor(recipe, tiny["weights"], "cpu").recipe.to_json()
    )

    def fit(dataset, run, **options):
        return train(dataset, run, store=store, weights=tiny["weights"], progress=False, **options)

    return videos, store, fit


@pytest.fixture(scope="module")
def from_normal(site, tmp_path_factory):
    videos, _, fit = site
    return fit(videos["normal"], tmp_path_factory.mktemp("normal"), classes="fire")


@pytest.fixture(scope="module")
def from_incidents(site, tmp_path_factory):
    videos, _, fit = site
    epochs = []
    dataset = videos["normal"] + videos["spill"][:5] + videos["parcel"][:5]
    return dataset, fit(dataset, tmp_path_factory.mktemp("incidents"), on_epoch=epochs.append), epochs


def events_of(run, store, videos):
    return [found.events for found in Detector(run).detect(store[video.id] for video in videos)]


def labels_of(run, store, videos):
    return [[event.label for event in events] for events in events_of(run, store, videos)]


def write_reviews(path, *marks):
    """Each mark is a video, a verdict and a label, and covers `INCIDENT`."""
    start, end = INCIDENT.start * SNIPPET_SECONDS, INCIDENT.stop * SNIPPET_SECONDS
    rows = [f"{video.id},{start},{end},{verdict},{label}" for video, verdict, label in marks]
    path.write_text("\n".join(["video,start_seconds,end_seconds,verdict,label", *rows]))
    return path


def unlabelled(videos):
    return [replace(video, labels=None, events=()) for video in videos]


def test_normal_footage_alone_flags_departures_and_says_where(site, from_normal):
    videos, store, _ = site
    assert inspect(from_normal.run)["classes"] == ["normal", "fire", "anomaly"]
    assert inspect(from_normal.run)["head"] is None
    assert labels_of(from_normal.run, store, videos["later"]) == [[]] * 3
    for (event,) in events_of(from_normal.run, store, videos["runner"] + videos["spill"]):
        assert event.label == "anomaly"
        assert event.start_frame < 16 * INCIDENT.start + 32 < 16 * INCIDENT.stop - 32 < event.end_frame
    for (event,) in events_of(from_normal.run, store, videos["runner"]):
        assert event.box[1] < 8.5 / 12 < event.box[3] < event.box[1] + 0.2


def test_too_little_normal_footage_is_said_with_how_much_more(from_normal):
    outcome = from_normal.outcome
    assert outcome.normal_hours == pytest.approx(10 * 60 * SNIPPET_SECONDS / 3600)
    assert outcome.normal_hours + outcome.site.more_normal_hours == pytest.approx(0.5, abs=0.01)
    assert "add at least 23.6 minutes of normal video" in summaries.training(from_normal)


def test_a_camera_that_was_never_seen_is_warned_of_and_can_be_added(site, from_normal, tmp_path, caplog):
    videos, store, fit = site
    events_of(from_normal.run, store, videos["elsewhere"])
    assert caplog.text.count("has not seen this camera") == 1
    caplog.clear()
    more = fit(videos["elsewhere"][:5], tmp_path, init=from_normal.run)
    assert more.outcome.site.cameras == 2
    assert more.outcome.normal_hours == pytest.approx(1.5 * from_normal.outcome.normal_hours)
    assert labels_of(tmp_path, store, [videos["elsewhere"][5], videos["runner"][0]]) == [[], ["anomaly"]]
    assert "has not seen this camera" not in caplog.text
    rows = [videos["normal"][0], videos["runner"][0]]
    assert list(evaluate(rows, model=tmp_path, store=store, resamples=0).shared_with_training) == [
        "normal0.mp4"
    ]


def test_one_normal_video_is_enough(site, tmp_path):
    videos, store, fit = site
    fit(videos["normal"][:1], tmp_path, classes="fire")
    assert labels_of(tmp_path, store, [videos["later"][0], videos["spill"][0]]) == [[], ["anomaly"]]


def test_cameras_with_one_video_each_are_judged_by_their_own_other_parts():
    stored = {f"{camera}": filmed(f"{camera}", camera, camera=camera) for camera in range(6)}
    usual = HeldOutUsual(None, list(stored), stored)
    cues = usual.cues(stored["0"])
    assert cues["known"].min() == 1
    assert cues["unusual_appearance"].std() > 0.1
    assert usual.whole.departures(stored["0"].features, stored["0"].motion)["appearance"].max() < -1


def test_a_few_incidents_do_not_end_the_flagging_of_departures(site, tmp_path):
    videos, store, fit = site
    fit(videos["normal"] + videos["spill"][:2], tmp_path)
    assert all(events_of(tmp_path, store, videos["runner"] + videos["spill"]))


def test_going_on_counts_and_judges_only_what_is_new(site, from_incidents, tmp_path):
    videos, _, fit = site
    dataset, first, _ = from_incidents
    more = fit(dataset[1:], tmp_path / "more", init=first.run, classes="flood").outcome
    assert (more.validation, more.normal_hours) == ({}, first.outcome.normal_hours)
    assert more.threshold >= first.outcome.threshold - 1e-9
    with pytest.raises(
        InputError, match=r"false_alarms_per_hour is 1, not 3, but there are only 38\.4 seconds"
    ):
        fit(videos["later"][:1], tmp_path / "strict", init=first.run, config={"false_alarms_per_hour": 1})


def test_one_incident_is_too_few_to_learn_from_but_is_not_refused(site, tmp_path):
    videos, store, fit = site
    training = fit(videos["normal"] + videos["spill"][:1], tmp_path)
    assert "at least two videos" in summaries.training(training)
    assert labels_of(tmp_path, store, [videos["later"][0], videos["spill"][1]]) == [[], ["spill"]]


def test_incidents_that_nothing_describes_are_learnt_and_named(site, from_incidents):
    videos, store, _ = site
    _, training, _ = from_incidents
    unseen = videos["later"] + videos["spill"][5:] + videos["parcel"][5:]
    assert labels_of(training.run, store, unseen) == [list(video.labels) for video in unseen]
    outcome = training.outcome.site
    assert 0 < outcome.gain_interval[0] < outcome.gain < outcome.gain_interval[1]
    assert (outcome.incidents_found, outcome.incidents, training.val_videos) == (10, 10, 0)
    summary = summaries.training(training)
    assert "95% interval" in summary
    assert "10 of 10" in summary


def test_each_trial_is_logged_as_an_epoch(from_incidents):
    _, training, epochs = from_incidents
    rows = [json.loads(line) for line in (training.run / "metrics.jsonl").read_text().splitlines()]
    assert [epoch.number for epoch in epochs] == [row["epoch"] for row in rows[1:]]
    assert rows[training.outcome.epoch]["kept"]
    assert rows[training.outcome.epoch]["val"]["figures"]["auc"] == pytest.approx(
        training.outcome.validation["auc"], abs=0.01
    )


def test_motion_is_used_where_only_motion_tells(site, tmp_path):
    videos, store, fit = site
    unseen = videos["later"] + videos["runner"][5:]
    aucs = {}
    for name, config in {
        "motion": {},
        "stills": {"site": {"signals": ["descriptions", "feature_probe"]}},
    }.items():
        fit(videos["normal"] + videos["runner"][:5], tmp_path / name, config=config)
        aucs[name] = evaluate(unseen, model=tmp_path / name, store=store, resamples=0).auc
    assert aucs["stills"] < 0.8 < 0.95 < aucs["motion"]


def test_training_starts_from_the_scorer_without_a_model(site, tmp_path, tiny):
    videos, store, fit = site
    training = fit(
        videos["normal"] + videos["runner"], tmp_path, config={"site": {"signals": ["descriptions"]}}
    )
    features = [store[videos["spill"][0].id]]
    (trained,) = Detector(tmp_path).score(features)
    (untrained,) = Detector(classes="running", store=store, weights=tiny["weights"]).score(features)
    assert np.corrcoef(special.logit(trained.scores), special.logit(untrained.scores))[0, 1] > 0.9999
    assert training.outcome.site.gain == pytest.approx(0, abs=1e-3)


def test_labels_that_mean_nothing_gain_nothing(site, tmp_path):
    videos, _, fit = site
    normal = videos["normal"] + videos["later"]
    dataset = [replace(video, labels="fire") if number % 2 else video for number, video in enumerate(normal)]
    assert fit(dataset, tmp_path).outcome.site.gain_interval[0] <= 0


def test_a_run_is_fixed_by_its_seed_and_stands_alone(site, from_incidents, tmp_path):
    videos, store, fit = site
    dataset, training, _ = from_incidents
    fit(dataset[::-1], tmp_path / "again")
    assert (tmp_path / "again/weights.safetensors").read_bytes() == (
        training.run / "weights.safetensors"
    ).read_bytes()
    assert fit(dataset, training.run) == training
    (tmp_path / "moved").mkdir()
    for name in ("run.json", "weights.safetensors"):
        shutil.copy(training.run / name, tmp_path / "moved")
    features = [store[videos["spill"][7].id]]
    moved = pickle.loads(pickle.dumps(Detector(tmp_path / "moved")))
    assert next(moved.detect(features)).events == next(Detector(training.run).detect(features)).events
    (tmp_path / "moved/weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="copy the whole run folder"):
        Detector(tmp_path / "moved")


def test_a_site_model_scores_a_live_camera(site, from_normal):
    videos, store, _ = site
    scorer = Replay(Detector(from_normal.run).scorer)
    runner, later = scorer.score_videos(store[videos[kind][0].id] for kind in ("runner", "later"))
    assert [len(scorer.find_events(each, scorer.threshold)) for each in (runner, later)] == [1, 0]


@pytest.mark.parametrize("goes_on", [False, True])
def test_marked_false_alarms_go_and_other_incidents_stay(site, from_normal, tmp_path, goes_on):
    videos, store, fit = site
    marked, again = videos["cleaner"]
    assert labels_of(from_normal.run, store, [marked, again]) == [["anomaly"]] * 2
    reviews = write_reviews(
        tmp_path / "r.csv", (marked, "false_alarm", ""), (videos["spill"][0], "confirmed", "leak")
    )
    dataset = unlabelled([marked, videos["spill"][0]])
    options = {"init": from_normal.run} if goes_on else {"classes": "fire"}
    training = fit(dataset + videos["normal"] * (not goes_on), tmp_path / "run", reviews=reviews, **options)
    assert labels_of(training.run, store, [marked, again, videos["spill"][0]]) == [[], [], ["leak"]]
    assert all(events_of(training.run, store, videos["runner"] + videos["spill"] + videos["parcel"]))
    assert "1 of 1 false alarms gone, 1 of 1 incidents found" in summaries.training(training)
    with pytest.raises(InputError, match="holds another run"):
        fit(
            dataset + videos["normal"] * (not goes_on),
            training.run,
            reviews=write_reviews(reviews, (marked, "false_alarm", "")),
            **options,
        )


@given(st.integers(0, 1000), st.integers(1, 300), st.floats(-3, 3), st.sampled_from([0.001, 0.05, 1.0]))
def test_no_snippet_of_a_false_alarm_stays_above_the_threshold(seed, length, threshold_logit, change):
    random = np.random.default_rng(seed)
    features = (1 + change * random.normal(size=(length, 2, 16))).astype(np.float32)
    appearance, logits = appearances(features), random.normal(0, 4, length)
    incidents = appearances(random.normal(size=(3, 2, 16)))
    kept = remember_ordinary(appearance, logits, usual_distance(appearance), incidents, threshold_logit)
    kept = kept.without_doubles()
    assert corrected(logits, None, kept.cues(features), threshold_logit)[0].max() < threshold_logit - 2
    assert not kept.cues(incidents.astype(np.float32))["most_lowered"].any()
    assert change > 0.001 or len(kept) == 1


def test_missed_incidents_are_learnt_and_kept_by_later_runs(site, tmp_path):
    videos, store, fit = site
    dataset, missed = videos["normal"] + videos["spill"][:5], videos["parcel"][:4]
    config = {"site": {"signals": ["feature_probe"]}}
    fit(dataset, tmp_path / "first", config=config)
    assert not any(events_of(tmp_path / "first", store, videos["parcel"]))
    reviews = write_reviews(tmp_path / "r.csv", *((video, "missed", "parcel") for video in missed))
    fit(dataset + unlabelled(missed), tmp_path / "second", reviews=reviews, config=config)
    fit(videos["later"], tmp_path / "third", init=tmp_path / "second", config=config)
    for run in ("second", "third"):
        assert labels_of(tmp_path / run, store, videos["parcel"]) == [["parcel"]] * 8
        assert (
            labels_of(tmp_path / run, store, videos["spill"][5:] + videos["later"])
            == [["spill"]] * 3 + [[]] * 3
        )


def test_a_mark_on_an_empty_scene_does_not_raise_every_night(site, tmp_path, tiny):
    videos, store, _ = site
    still = [
        replace(
            video_features(name, np.ones((60, 1, 32))), motion=store["normal0.mp4"].motion * np.float16(0)
        )
        for name in ("night0.mp4", "night1.mp4", "night2.mp4")
    ]
    own = write_store(shutil.copytree(store.path, tmp_path / "store"), still, store.recipe)
    nights = [Video(video.id, tmp_path / video.id, ()) for video in still]
    reviews = write_reviews(tmp_path / "r.csv", (nights[1], "missed", ""))
    dataset = [*videos["normal"], nights[0], *unlabelled(nights[1:2])]
    config = {"site": {"signals": ["unusual_appearance"]}}
    training = train(
        dataset, tmp_path / "run", store=own, weights=tiny["weights"], reviews=reviews, config=config
    )
    assert events_of(training.run, own, nights[2:]) == [[]]
    assert "0 of 1 incidents found" in summaries.training(training)
    train(
        unlabelled(nights[1:2]),
        tmp_path / "on",
        store=own,
        weights=tiny["weights"],
        reviews=reviews,
        init=training.run,
    )
    assert events_of(tmp_path / "on", own, nights[2:]) == [[]]


def test_reviews_alone_correct_the_scorer_without_a_model(site, tmp_path, tiny):
    videos, store, fit = site
    marked = videos["spill"][0]
    reviews = write_reviews(tmp_path / "r.csv", (marked, "missed", "fire"))
    fit(unlabelled(videos["spill"]), tmp_path / "run", reviews=reviews, classes="fire,fall")
    assert labels_of(tmp_path / "run", store, [marked]) == [["fire"]]
    features = [store[videos["elsewhere"][0].id]]
    (untrained,) = Detector(classes="fire,fall", store=store, weights=tiny["weights"]).score(features)
    np.testing.assert_allclose(
        next(Detector(tmp_path / "run").score(features)).scores, untrained.scores, rtol=1e-4
    )


def test_a_false_alarm_that_is_added_as_a_normal_video_scores_low(site, tmp_path):
    videos, store, fit = site
    lookalike = replace(videos["spill"][7], labels=(), events=())
    fit([*videos["normal"], lookalike, *videos["spill"][:6]], tmp_path)
    assert next(Detector(tmp_path).score([store[lookalike.id]])).scores.max() <= 0.5


def test_going_on_encodes_nothing_that_the_earlier_run_or_detect_has(tmp_path, tiny, monkeypatch):
    for number, name in enumerate(["videos/normal/a", "videos/normal/b", "new/c"]):
        write_video(tmp_path / f"{name}.mp4", 40 + number)
    options = {"weights": tiny["weights"], "progress": False}
    train(tmp_path / "videos", tmp_path / "first", recipe=tiny["recipe"], classes="fire", **options)
    detect(tmp_path / "new", tmp_path / "out", model=tmp_path / "first", report=False, **options)
    (tmp_path / "out/r.csv").write_text("video,path,start,end,verdict\nc.mp4,../new/c.mp4,0,1,false_alarm")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(FeatureExtractor, "load", lambda _: pytest.fail("the encoder was loaded"))
    more = train(
        tmp_path / "videos",
        tmp_path / "second",
        init=tmp_path / "first",
        reviews=tmp_path / "out/r.csv",
        **options,
    )
    assert more.outcome.site.reviews.false_alarms_gone == 1
    assert sorted(Store(more.run / "features")) == ["c.mp4", "normal/a.mp4", "normal/b.mp4"]

    command = ["train", "-o", tmp_path / "third", "--init", tmp_path / "first", "--weights", tiny["weights"]]
    for reviews, status in (([], 2), (["--reviews", tmp_path / "out/r.csv"], 0)):
        with pytest.raises(SystemExit, match=str(status)):
            commands.main([*map(str, command + reviews)])
    assert inspect(tmp_path / "third")["site"]["reviews"]["false_alarms_gone"] == 1


def test_a_run_goes_on_from_a_head(tmp_path, tiny):
    videos, store = labelled_store(tmp_path / "store", tiny)
    options = {"store": store, "weights": tiny["weights"], "progress": False}
    config = {"site_model": False, "epochs": 12, "learning_rate": 3e-3, "batch_size": 16, "head": "mil"}
    first = train(videos[:24], tmp_path / "first", config=config, **options)
    kept = train(videos[24:36], tmp_path / "kept", init=first.run, **options)
    assert inspect(kept.run)["head"] == "mil"
    assert kept.outcome.untrained_validation["auc"] == pytest.approx(
        evaluate(videos[24:36], model=first.run, store=store, split="all", resamples=0).auc
    )
    trained_on = train(videos[24:36], tmp_path / "on", init=first.run, epochs=1, **options)
    afresh = train(videos[24:36], tmp_path / "afresh", head="mil", epochs=1, **options)
    assert trained_on.outcome.untrained_validation["auc"] > afresh.outcome.untrained_validation["auc"] + 0.1
    with pytest.raises(InputError, match="its head is mil"):
        train(videos, tmp_path / "other", init=first.run, head="rtfm", **options)
    with pytest.raises(InputError, match="cannot train on for the new classes theft"):
        train(
            [replace(videos[1], labels="theft"), *videos[2:]],
            tmp_path / "other",
            init=first.run,
            epochs=1,
            **options,
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"finetune": True}, "no anomalous training videos"),
        ({"preset": "ucf-crime"}, "no anomalous training videos"),
        ({"preset": "ucf-crime", "init": "earlier"}, "add to a site model"),
        ({"config": {"site_model": True, "val_fraction": 0}}, "val_fraction is 0"),
        ({"init": "earlier", "fast": True}, "has its own recipe"),
        ({"init": "itself"}, "never changes a run"),
    ],
)
def test_what_cannot_be_trained_is_refused(site, from_normal, tmp_path, options, message):
    videos, _, fit = site
    runs = {"earlier": from_normal.run, "itself": tmp_path}
    with pytest.raises(InputError, match=message):
        fit(videos["normal"], tmp_path, **options | {"init": runs.get(options.get("init"))})


def test_a_review_past_the_end_of_its_video_is_refused(site, tmp_path):
    videos, _, fit = site
    (tmp_path / "r.csv").write_text("video,start,end,verdict\nnormal0.mp4,100,110,false alarm")
    with pytest.raises(
        InputError, match=r"normal0\.mp4: a review starts at 100 s, but the video ends at 38\.4 s"
    ):
        fit(videos["normal"], tmp_path / "run", reviews=tmp_path / "r.csv", classes="fire")


def test_an_ablation_is_compared_with_a_head_that_trains():
    rows = plan_rows({}, (), {"whole": None, "no IAM": "lasvad.iam=off", "mil": "head=mil"}, None)
    assert [bool(row.config.train_head or row.config.asks_for_head) for row in rows] == [True] * 3
    rows = plan_rows({}, (), {"default": None, "mil": "head=mil"}, None)
    assert not (rows[0].config.train_head or rows[0].config.asks_for_head)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([None, "a", "b", "c"])), min_size=1, max_size=12))
def test_folds_keep_a_groups_incidents_together_and_leave_both_kinds_to_learn_from(rows):
    videos = [
        Video(f"v{n}", "v", "fire" if anomalous else (), group=group)
        for n, (anomalous, group) in enumerate(rows)
    ]
    folds = deal(videos, 5, seed=0)
    pieces = {video: folds.pieces(video, 20) for video in videos}
    assert all(sum(rows.stop - rows.start for rows, _ in own) == 20 for own in pieces.values())

    def folds_of(is_wanted):
        return {fold for video, own in pieces.items() if is_wanted(video) for _, fold in own}

    assert all(
        len(folds_of(lambda video, g=group: video.labels and video.group == g)) <= 1 for group in "abc"
    )
    assert len(folds_of(lambda video: not video.labels)) != 1
    assert not folds.holds_out_incidents or len(folds_of(lambda video: video.labels)) > 1


@pytest.mark.parametrize("hours", [needed_hours(3), 2, 10])
def test_new_footage_rarely_has_twice_the_promised_rate(hours):
    """Each minute is a video with one peak, so the true rate at a threshold is known."""
    random, timeline = np.random.default_rng(0), Timeline.strided(np.linspace(0, 60, 13), 1)
    rates = []
    for _ in range(40):
        normal = [
            VideoScores("v", timeline, random.random(1) * (np.arange(12) == 0), None)
            for _ in range(math.ceil(60 * hours))
        ]
        threshold = promised_threshold(normal, EventConfig(), 3)
        assert len(NormalFootage(normal, EventConfig()).false_alarms(threshold)) <= 3 * hours
        rates.append(60 * (1 - threshold))
    assert np.sum(np.array(rates) > 6) <= stats.binom.ppf(0.99, 40, 0.05)
    assert 1.2 < np.mean(rates) < 3.3


@pytest.mark.parametrize(("slope", "offset"), [(0.5, -1.0), (2.0, 3.0)])
def test_calibration_undoes_a_wrong_scale(slope, offset):
    random, timeline = np.random.default_rng(0), Timeline.strided(np.arange(11.0), 1)
    cases, evidence = [], []
    for _ in range(400):
        logits = random.normal(-3, 2, 10)
        events = [
            Interval(frame, frame + 1) for frame in np.flatnonzero(random.random(10) < special.expit(logits))
        ]
        video = Video("v", "v", "fire" if events else (), events=events)
        cases.append(join(video, VideoScores("v", timeline, logits, None), PROTOCOLS["lasvad"]))
        evidence.append((logits - offset) / slope)
    assert fit_calibration(cases, evidence, has_known_scale=False) == pytest.approx((slope, offset), rel=0.15)
