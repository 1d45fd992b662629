import json
import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        if os.environ.get("LASVAD_REQUIRE_GPU"):
            pytest.fail("LASVAD_REQUIRE_GPU is set, but PyTorch sees no GPU")
        pytest.skip("needs a GPU")
    if item.get_closest_marker("shared") and not os.environ.get("LASVAD_SHARED"):
        pytest.skip("LASVAD_SHARED is not set")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """`--weights random` would otherwise write to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("LASVAD_REAL_WEIGHTS"):
            patch.setenv("LASVAD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def exact_features():
    """Most tests compare features closely. Those of bfloat16 delete this variable."""
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available():
            patch.setenv("LASVAD_PRECISION", "float32")
        yield


@pytest.fixture(autouse=True)
def own_log():
    """The command line takes over the package's log, which would hide it from later tests."""
    yield
    log = logging.getLogger("lasvad")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shared():
    return Path(os.environ["LASVAD_SHARED"])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`recipe` and `weights` options for a real, very small open_clip model with seeded random weights."""
    import open_clip
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("tiny")
    config = {
        "embed_dim": 32,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "head_width": 32, "patch_size": 8},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    }
    (folder / "tiny-clip.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / "tiny-clip.json")
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "tiny.safetensors")
    (folder / "recipe.yaml").write_text("encoder: tiny-clip\nshort_side: 32\ncrop_size: 32\n")
    return {"recipe": folder / "recipe.yaml", "weights": folder / "tiny.safetensors"}


@pytest.fixture(scope="module")
def browser():
    from helpers.reports import installed
    from playwright.sync_api import sync_playwright

    executable = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser):
    """Opens a folder's report in Chromium. Any error, dialog or request beyond the disk fails the test."""
    context, trouble = browser.new_context(), []
    tab = context.new_page()
    tab.set_default_timeout(15_000)
    tab.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    tab.on("pageerror", lambda error: trouble.append(error))
    tab.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    local = ("file:", "data:", "blob:")
    tab.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))

    def open_report(folder, address=""):
        tab.goto("about:blank")
        tab.goto((folder / "report.html").as_uri() + address)
        return tab

    yield open_report
    context.close()
    assert not trouble
