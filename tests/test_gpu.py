"""What only a GPU can show. `benchmarks/gpu.py` runs these with LASVAD_REQUIRE_GPU set."""

import numpy as np
import pytest
import torch
from helpers.stores import labelled_store
from helpers.videos import PixelEncoder, pixels_of, plain_decode, run, shown_numbers, write_video
from safetensors.torch import load_file
from torch.nn import functional

from lasvad.data import Video, compare
from lasvad.extract import extract, load_recipe
from lasvad.extract.distributed import workers
from lasvad.extract.extractor import FeatureExtractor
from lasvad.pipeline import Detector, inspect, train
from lasvad.pipeline.training import trainer

pytestmark = pytest.mark.gpu
SIZE = (256, 256)  # above every codec's NVDEC minimum


def tagged(colour_space, colour_range):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = colour_space, colour_range

    return {"tag": tag}


def test_nvdec_gives_the_pixels_of_the_cpu(tmp_path):
    encodings = {
        "h264.mp4": {"options": {"g": "24"}},
        "open-groups.mp4": {"options": {"x264-params": "keyint=20:open-gop=1:b-adapt=0:scenecut=0"}},
        "bt709.mp4": tagged(1, 1),
        "full-range.mp4": tagged(6, 2),
        "hevc.mp4": {"codec": "libx265"},
        "vp9.webm": {"codec": "libvpx-vp9", "options": {"deadline": "realtime"}},
        "stream.ts": {},
    }
    paths = [write_video(tmp_path / name, 70, size=SIZE, **options) for name, options in encodings.items()]
    for path, result in zip(paths, run(paths, PixelEncoder(256, "cuda:0"), "nvdec"), strict=True):
        assert result.decoder == "nvdec", path.name
        assert torch.equal(pixels_of(result, 256), plain_decode(path)[::16]), path.name


@pytest.mark.parametrize("size", [(1920, 1080), (426, 240)])
def test_padded_and_pitched_frames_match_the_cpu_path(tmp_path, size):
    path = write_video(tmp_path / "v.mp4", 20, size=size, options={"preset": "ultrafast"})
    (on_cpu,) = run([path], PixelEncoder(224, crops=3))
    (on_nvdec,) = run([path], PixelEncoder(224, "cuda:0", crops=3), "nvdec")
    (uploaded,) = run([path], PixelEncoder(224, "cuda:0", crops=3), "pyav")
    assert (on_nvdec.decoder, uploaded.decoder) == ("nvdec", "pyav")
    np.testing.assert_array_equal(on_nvdec.features, uploaded.features)
    error = np.abs(on_nvdec.features - on_cpu.features)
    assert error.max() <= 2
    assert error.mean() < 0.1


def test_what_nvdec_cannot_decode_goes_to_the_cpu(tmp_path):
    paths = [
        write_video(tmp_path / "ten-bit.mp4", size=SIZE, pix_fmt="yuv420p10le"),
        write_video(tmp_path / "too-small.mp4", size=(32, 32), options={"crf": "5"}),
        write_video(tmp_path / "fine.mp4", size=SIZE),
    ]
    results = run(paths, PixelEncoder(64, "cuda:0"), "nvdec")
    assert [result.decoder for result in results] == ["pyav", "pyav", "nvdec"]
    assert [shown_numbers(pixels_of(result)) for result in results] == [[0, 16, 32]] * 3


def test_av1_gives_the_pixels_of_the_cpu_wherever_it_is_decoded(tmp_path):
    path = write_video(tmp_path / "av1.mp4", size=SIZE, codec="libsvtav1")
    (result,) = run([path], PixelEncoder(256, "cuda:0"), "nvdec")
    assert torch.equal(pixels_of(result, 256), plain_decode(path)[::16])
    if result.decoder != "nvdec":
        pytest.skip("NVDEC declined AV1, which not every GPU decodes")


def test_many_decoders_at_once_mix_nothing_up(tmp_path):
    path = write_video(tmp_path / "v.mp4", 600, size=SIZE, options={"g": "30", "preset": "veryfast"})
    expected = plain_decode(path)[::16]
    for decoder in ("nvdec", "pyav"):
        for result in run([path] * 24, PixelEncoder(256, "cuda:0", batch_size=50), decoder):
            assert torch.equal(pixels_of(result, 256), expected)


def test_half_precision_is_close_to_full(tmp_path, tiny):
    path = write_video(tmp_path / "v.mp4", 100, size=(320, 240))
    features = [
        torch.from_numpy(extract(path, tmp_path / d, **tiny, crops=10, device=d).store["v.mp4"].features)
        for d in ("cpu", "cuda")
    ]
    assert functional.cosine_similarity(*features, dim=-1).min() > 0.9999


def test_batches_shrink_when_memory_runs_out(tiny):
    encoder = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cuda")
    crops = torch.randint(256, (100, 1, 3, 32, 32), dtype=torch.uint8, device="cuda")
    expected = encoder.encode(crops)
    encoder.batch_size = 2**17
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        features = encoder.encode(crops)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder.batch_size < 2**17
    torch.testing.assert_close(features, expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_training_repeats_exactly_and_its_run_scores_alike_on_the_cpu(tmp_path, tiny, cache_gb):
    videos, store = labelled_store(tmp_path / "store", tiny, snippets=(20, 300))
    options = {"store": store.path, "weights": tiny["weights"], "epochs": 6, "device": "cuda"}
    train(videos, tmp_path / "a", **options, config={"learning_rate": 2e-3})
    train(videos, tmp_path / "b", **options, config={"learning_rate": 2e-3}, cache_gb=cache_gb)
    assert (tmp_path / "a/metrics.jsonl").read_text() == (tmp_path / "b/metrics.jsonl").read_text()
    weights = [load_file(tmp_path / run / "weights.safetensors") for run in "ab"]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    on_cpu, on_gpu = (
        np.concatenate([s.scores for s in Detector(tmp_path / "a", device=device).score(store.values())])
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-3)


def test_cuda_graphs_change_nothing(tmp_path, tiny, monkeypatch):
    """So a resumed run, which starts without graphs, also ends the same."""
    videos, store = labelled_store(tmp_path / "store", tiny, snippets=(20, 70))
    options = {"store": store.path, "weights": tiny["weights"], "epochs": 6, "config": {"batch_size": 4}}
    train(videos, tmp_path / "graphed", **options)
    monkeypatch.setattr(trainer, "GraphedStep", lambda *_: None)
    train(videos, tmp_path / "plain", **options)
    assert (tmp_path / "graphed/metrics.jsonl").read_text() == (tmp_path / "plain/metrics.jsonl").read_text()


@pytest.mark.parametrize(
    "options", [{"head": "mil"}, {"head": "tacnet"}, {"config": {"lasvad": {"acc": "kmeans"}}}]
)
def test_other_heads_can_be_graphed(tmp_path, tiny, options):
    videos, store = labelled_store(tmp_path / "store", tiny)
    outcome = train(videos, tmp_path / "run", store=store.path, weights=tiny["weights"], **options).outcome
    assert outcome.validation["auc"] > 0.8


@pytest.mark.parametrize("decoder", ["nvdec", "pyav"])
def test_finetuning_in_half_precision_repeats_and_its_run_scores_alike_on_the_cpu(tmp_path, tiny, decoder):
    videos = [
        Video(str(n), write_video(tmp_path / f"{n}.mp4", 40 + 16 * n, size=SIZE), ("long",) * (n > 4))
        for n in range(10)
    ]
    config = {"backbone": {"blocks": 1, "always_keep": True, "batch_size": 4}}
    for run_name in "ab":
        train(videos, tmp_path / run_name, **tiny, finetune=True, epochs=2, config=config, decoder=decoder)
    assert inspect(tmp_path / "a")["backbone_steps"] > 0
    weights = [load_file(tmp_path / run_name / "backbone.safetensors") for run_name in "ab"]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    scores = (Detector(tmp_path / "a", device=device)(videos[9].path).scores for device in ("cpu", "cuda"))
    np.testing.assert_allclose(*scores, atol=0.05)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_every_gpu_extracts_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_BYTES_EACH", 0)
    for number in range(8):
        write_video(tmp_path / f"videos/{number}.mp4", 40 + number)
    options = {"recipe": {"base": "xd", "crops": 1}, "weights": "random"}
    one, every = (
        extract(tmp_path / "videos", tmp_path / d[-1], **options, device=d) for d in ("cuda:0", "auto")
    )
    assert every.store.summary()["shards"] > 1
    assert compare(one.store.path, every.store.path).verdict == "same"


def test_compiling_keeps_the_features(tiny, monkeypatch, caplog):
    crops = torch.randint(256, (5, 1, 3, 32, 32), dtype=torch.uint8, device="cuda")
    expected = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cuda").encode(crops)
    monkeypatch.setenv("LASVAD_COMPILE", "1")
    found = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cuda").encode(crops)
    assert "cannot be compiled" not in caplog.text
    assert functional.cosine_similarity(found, expected).min() > 0.9999


def test_fast_features_use_the_8_bit_units_and_are_those_of_the_cpu(tiny, caplog):
    crops, recipe = torch.randint(256, (5, 1, 3, 32, 32)).byte(), load_recipe(tiny["recipe"], fast=True)
    on_cpu, on_gpu = (
        FeatureExtractor(recipe, tiny["weights"], device).encode(crops.to(device))
        for device in ("cpu", "cuda")
    )
    assert "slower than exact" not in caplog.text
    assert functional.cosine_similarity(on_cpu, on_gpu.cpu()).min() > 0.999
