"""Results as a notebook shows them."""

import sys

import matplotlib
import numpy as np
from helpers.stores import labelled_store

from lasvad.pipeline import Detection, Detections, Detector, evaluate, train


def test_results_are_short_and_draw_themselves_without_pyplot(tiny, tmp_path, monkeypatch):
    videos, store = labelled_store(tmp_path / "store", tiny)
    common = {"store": store, "weights": tiny["weights"], "progress": False}
    training = train(videos, tmp_path / "<run>", head="mil", epochs=2, **common)
    evaluation = evaluate(videos, model=training.run, resamples=20, **common)
    detector = Detector(training.run, threshold=0.0, **common)
    (scores,) = detector.score([store[videos[-1].id]])
    events = scores.find_events(detector.classes, detector.scorer.event_config, 0.0)
    detection = Detection(**vars(scores), events=events)
    detections = Detections({detection.id: detection}, detector.classes, 0.0, True, {}, {}, {})

    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # importing it now raises
    settings = dict(dict.items(matplotlib.rcParams))
    for result in (training, evaluation, detection, detections):
        assert len(repr(result).replace(str(tmp_path), "")) < 100
        page = result._repr_html_()
        assert "data:image/png;base64,iVBOR" in page
        assert "<run>" not in page
    assert dict(dict.items(matplotlib.rcParams)) == settings
    np.testing.assert_array_equal(detection.plot().axes[0].lines[0].get_ydata()[:-1], detection.scores)
    assert evaluation.plot().axes[0].lines[0].get_xdata() == [evaluation.auc]
    assert f"auc={evaluation.auc:.3f}" in repr(evaluation)
