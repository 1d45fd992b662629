"""A report shows what was watched, where the picture really is."""

import base64
import io
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from helpers.reports import page_data, subject, write_page
from helpers.videos import turned, write_video
from PIL import Image

WHITE = [np.full((64, 128, 3), 255, np.uint8)] * 20


def wide_pixels(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


def report(folder, path, **area):
    shown = subject(path, np.arange(21) / 25)
    write_page(folder, [replace(shown, video=replace(shown.video, **area))])


@pytest.mark.parametrize(
    ("name", "settings", "aspect"),
    [("turned.mp4", {"tag": turned(1)}, 0.5), ("wide.avi", {"tag": wide_pixels, "codec": "mpeg4"}, 4)],
)
def test_the_overlay_follows_the_picture(visit, tmp_path, name, settings, aspect):
    report(tmp_path, write_video(tmp_path / name, WHITE, **settings), ignore="0.5,0.25,1,0.75")
    tab = visit(tmp_path)
    for window_width in (1300, 600):
        tab.set_viewport_size({"width": window_width, "height": 800})
        drawn = tab.locator("#overlay .ignored").evaluate("path => path.getBoundingClientRect().toJSON()")
        player = tab.locator("#player").bounding_box()
        width = min(player["width"], player["height"] * aspect)
        height = width / aspect
        expected = player["x"] + player["width"] / 2, player["y"] + player["height"] / 2 - height / 4
        assert (drawn["x"], drawn["y"]) == pytest.approx(expected, abs=2)
        assert (drawn["width"], drawn["height"]) == pytest.approx((width / 2, height / 2), abs=2)


def test_thumbnails_are_dark_where_nothing_was_watched(tmp_path):
    path = write_video(tmp_path / "v.mp4", WHITE)

    def bright_quarters(**area):
        report(tmp_path, path, **area)
        url = page_data(tmp_path)["videos"][0]["stills"][0][1]
        still = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        return (np.array(still.convert("L").resize((2, 2), Image.Resampling.BOX)) > 200).tolist()

    assert bright_quarters(region="0.5,0,1,1", ignore="0,0,1,0.5") == [[False, False], [False, True]]
    assert bright_quarters() == [[True, True], [True, True]]
