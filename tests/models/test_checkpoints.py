import io
import os
import pickle
import struct
import tarfile
import zipfile
from collections import Counter, OrderedDict

import huggingface_hub
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from lasvad.models.weights.checkpoints import HubFile, WeightsError, read_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|TypedStorage|extracted tar archives)")

WEIGHT = torch.linspace(-2, 2, 24).view(4, 6)


def string(content):
    """A Python 2 `str` as a pickle holds it."""
    return b"T" + struct.pack("<i", len(content)) + content


def write_python2_caffe2(path):
    dtype = b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array = empty + b"(K\x01K\x04K\x06\x86" + dtype + b"\x89" + string(WEIGHT.numpy().tobytes()) + b"tb"
    path.write_bytes(b"\x80\x02}U\x05blobs}(U\x06weight" + array + b"U\x0amodel_iterK\x07us.")


def write_python2_torch(path, part=b"N", view=b"K\x00K\x04K\x06\x86K\x06K\x01\x86", keys=("1",)):
    """As PyTorch 0.3 wrote a state dict that was on a GPU."""
    storage = b"(U\x07storagectorch\nFloatStorage\nU\x011U\x06cuda:0K\x18" + part + b"tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + view + b"tR"
    state = b"\x80\x02ccollections\nOrderedDict\n]](U\x06weight" + tensor + b"ea\x85R."
    head = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
    path.write_bytes(
        head + state + pickle.dumps([*keys], 2) + struct.pack("<q", 24) + WEIGHT.numpy().tobytes()
    )


def write_torch_tar(path, state=b"\x80\x02ccollections\nOrderedDict\n)RU\x06weightU\x012Qs."):
    storage = pickle.dumps((1, "cpu", torch.FloatStorage), 2) + struct.pack("<q", 24)
    tensor = pickle.dumps((2, 1, torch.FloatTensor), 2) + struct.pack("<6q", 2, 4, 6, 6, 1, 0)
    members = {
        "storages": pickle.dumps(1, 2) + storage + WEIGHT.numpy().tobytes() + pickle.dumps([], 2),
        "tensors": pickle.dumps(1, 2) + tensor,
        "pickle": state,
    }
    with tarfile.open(path, "w:", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_torchscript(path):
    """The parts of a scripted layer's archive that are read. New releases of PyTorch cannot write one."""
    storage = b"(U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x18tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00K\x04K\x06\x86K\x06K\x01\x86\x89}tR"
    layer = b"\x80\x02c__torch__.torch.nn.modules.linear\nLinear\n)\x81}(U\x06weight" + tensor + b"ub."
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", layer)
        archive.writestr("model/data/0", WEIGHT.numpy().tobytes())
        archive.writestr("model/constants.pkl", pickle.dumps((), 2))


def write_with_torch_jit(path):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch cannot write TorchScript")
    layer = torch.nn.Linear(6, 4, bias=False)
    layer.weight.data = WEIGHT.clone()
    torch.jit.script(layer).save(str(path))


def write_blobs(array, protocol):
    blobs = {"weight": array, "lr": np.float32(0.1)}
    return lambda path: path.write_bytes(pickle.dumps({"blobs": blobs}, protocol))


WRITERS = {
    "safetensors": lambda path: save_file({"weight": WEIGHT}, path),
    "torch": lambda path: torch.save(OrderedDict(weight=WEIGHT), path),
    "data-parallel": lambda path: torch.save({"module.weight": WEIGHT}, path),
    "state_dict": lambda path: torch.save({"meta": {"epoch": 3}, "state_dict": {"weight": WEIGHT}}, path),
    "model_state": lambda path: torch.save({"epoch": 3, "model_state": {"weight": WEIGHT}}, path),
    "before-zip": lambda path: torch.save({"weight": WEIGHT}, path, _use_new_zipfile_serialization=False),
    "python2-torch": write_python2_torch,
    "tar": write_torch_tar,
    "torchscript": write_torchscript,
    "torch.jit": write_with_torch_jit,
    "python2-caffe2": write_python2_caffe2,
    "protocol-0": write_blobs(WEIGHT.numpy(), 0),
    "big-endian": write_blobs(WEIGHT.numpy().astype(">f4"), 2),
    "fortran-order": write_blobs(np.asfortranarray(WEIGHT.numpy()), 4),
    "protocol-5": write_blobs(WEIGHT.numpy(), 5),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


@pytest.mark.parametrize("kind", WRITERS)
def test_every_container_is_read_whole_or_refused(kind, path):
    WRITERS[kind](path)
    tensors = read_checkpoint(path)
    assert list(tensors) == ["weight"] and torch.equal(tensors["weight"], WEIGHT)
    del tensors
    content = path.read_bytes().rstrip(b"\0")
    for length in (0, 5, len(content) // 2, len(content) - 9):
        path.write_bytes(content[:length])
        with pytest.raises(WeightsError, match="weights: not a whole file"):
            read_checkpoint(path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    dtype=st.sampled_from([torch.float32, torch.float64, torch.half, torch.bfloat16, torch.long, torch.bool]),
    rows=st.slices(4),
)
def test_files_from_before_zip_keep_views_parameters_and_counters(dtype, rows, path):
    whole = WEIGHT.to(dtype)
    tensors = torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    tensors |= {"whole": whole, "view": whole[rows.start : rows.stop, ::2].T, "empty": whole.new_empty(0, 2)}
    training_state = {"milestones": Counter([3]), "device": torch.device("cpu"), "seen": {1}, "note": b"\xff"}
    torch.save({"state_dict": tensors, "meta": training_state}, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(path), dict(tensors), rtol=0, atol=0)


def test_a_python2_tensor_may_lie_in_a_part_of_a_storage(path):
    write_python2_torch(path, part=b"U\x012K\x06K\x0c\x87", view=b"K\x06K\x06\x85K\x01\x85")
    assert torch.equal(read_checkpoint(path)["weight"], WEIGHT[2])


def test_a_storage_without_values_is_refused(path):
    write_python2_torch(path, keys=[])
    with pytest.raises(WeightsError, match="not a whole file"):
        read_checkpoint(path)


def test_the_old_formats_written_here_are_what_the_libraries_read(path):
    write_torch_tar(path)
    assert torch.equal(torch.load(path, weights_only=False)["weight"], WEIGHT)
    write_python2_torch(path)
    assert torch.equal(torch.load(path, "cpu", weights_only=False)["weight"], WEIGHT)
    write_python2_caffe2(path)
    assert np.array_equal(pickle.loads(path.read_bytes(), encoding="latin-1")["blobs"]["weight"], WEIGHT)


@pytest.mark.parametrize("kind", ["torch", "before-zip", "caffe2", "tar", "torchscript"])
def test_code_in_a_file_is_not_run(kind, path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = pickle.dumps({"blobs": {"weight": MakesFolder()}}, 2)
    if kind in ("torch", "before-zip"):
        torch.save({"weight": MakesFolder()}, path, _use_new_zipfile_serialization=kind == "torch")
    elif kind == "caffe2":
        path.write_bytes(content)
    elif kind == "tar":
        write_torch_tar(path, content)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", content)
            archive.writestr("model/constants.pkl", b"")
    with pytest.raises(WeightsError, match="plain tensors"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


def test_arrays_of_objects_are_refused(path):
    write_blobs(np.array([{}, []], dtype=object), 2)(path)
    with pytest.raises(WeightsError, match="plain tensors"):
        read_checkpoint(path)


@pytest.mark.parametrize("content", [[WEIGHT], {"weight": 3}, {1: WEIGHT}])
def test_other_contents_are_refused(content, path):
    torch.save(content, path)
    with pytest.raises(WeightsError, match="holds no state dict"):
        read_checkpoint(path)


def test_a_missing_file_or_a_folder_is_refused(path):
    for wrong in (path, path.parent):
        with pytest.raises(WeightsError, match="--weights needs a checkpoint file"):
            read_checkpoint(wrong)


def test_a_hub_file_falls_back_only_when_the_repository_lacks_it(monkeypatch, path):
    failure = type("EntryNotFoundError", (Exception,), {})

    def download(repository, name):
        if name != "old.bin":
            raise failure
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    file = HubFile("nobody/nothing", "new.safetensors", fallback="old.bin")
    assert file.fetch() == path
    failure = TimeoutError
    with pytest.raises(WeightsError, match=r"cannot download .*new\.safetensors .*--weights"):
        file.fetch()
