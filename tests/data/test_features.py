"""The containers of features, and the ids that join them to annotations."""

import io
import zipfile

import h5py
import numpy as np
import pytest
import torch

from densecue import InputError
from densecue.data.features import open_features
from densecue.identifiers import IdIndex

A, B = np.arange(6, dtype=np.float16).reshape(3, 2), np.ones((1, 2), np.float32)
VIDEOS = {"00607": A, "-abc": B}


def save(path, arrays):
    """`arrays` is one array, or a mapping from names to arrays."""
    if path.suffix == ".npy":
        np.save(path, arrays)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif isinstance(arrays, dict):
        torch.save({name: torch.as_tensor(array) for name, array in arrays.items()}, path)
    else:
        torch.save(torch.as_tensor(arrays), path)
    return path


def read_feature_file(path):
    source = open_features(path)
    return {video: source.read(video) for video in source.ids}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("name", ["all.npz", "all.pth", "all.h5"])
def test_one_file_of_many_videos(tmp_path, name):
    assert_same(read_feature_file(save(tmp_path / name, VIDEOS)), VIDEOS)


def test_hdf5_with_a_group_for_each_video(tmp_path):
    arrays = {"00607/c3d_features": A, "00607/times": np.arange(3), "-abc/c3d_features": B}
    assert_same(read_feature_file(save(tmp_path / "all.h5", arrays)), VIDEOS)


def test_a_file_for_each_video(tmp_path):
    files = {
        "a.mp4.npy": np.asfortranarray(A.astype(">f2")),
        "b.npz": {"arr_0": A},
        "c.npz": {"features": A, "spans": B, "fps": 1},
        "d.pt": A,
        "e.h5": {"clip_feats": A, "times": np.arange(3)},
    }
    for name, arrays in files.items():
        path = save(tmp_path / name, arrays)
        assert_same(read_feature_file(path), {path.stem: A})
    save(tmp_path / "f.npz", {"rgb": A})
    (tmp_path / "._b.npz").touch()
    source = open_features(tmp_path)
    found = {video: source.read(video) for video in source.ids}
    assert_same(found, dict.fromkeys(["a.mp4", *"bcdef"], A))


def test_a_choice_of_arrays_or_of_files_is_not_guessed(tmp_path):
    save(tmp_path / "a.npz", {"rgb": A, "flow": A})
    save(tmp_path / "b.npy", A)
    save(tmp_path / "b.pt", A)
    with pytest.raises(InputError, match=r"holds the arrays \['rgb', 'flow'\]"):
        open_features(tmp_path).read("a")
    with pytest.raises(InputError, match=r"b\.npy and b\.pt hold its features"):
        open_features(tmp_path).read("b")


@pytest.mark.parametrize("name", ["all.npz", "all.pth", "all.h5"])
def test_every_bad_video_of_a_file_is_named(tmp_path, name):
    path = save(tmp_path / name, {"a": A, "b": A * np.nan, "c": A[0], "d": A > 0})
    np.testing.assert_array_equal(open_features(path).read("a"), A)
    for video, problem in {"b": "hold NaN", "c": r"have shape \(2,\)", "d": "type bool"}.items():
        with pytest.raises(InputError, match=problem):
            open_features(path).read(video)


def test_hdf5_never_reads_another_file(tmp_path):
    other = str(save(tmp_path / "other.h5", {"group/a": A}))
    A.tofile(tmp_path / "raw")
    layout = h5py.VirtualLayout(A.shape, A.dtype)
    layout[:] = h5py.VirtualSource(other, "group/a", A.shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["link"] = file["inner/features"] = h5py.ExternalLink(other, "group/a")
        file["group"] = h5py.ExternalLink(other, "group")
        file["soft"] = h5py.SoftLink("/group/a")
        file.create_dataset("raw", A.shape, A.dtype, external=str(tmp_path / "raw"))
        file.create_virtual_dataset("virtual", layout)
    source = open_features(tmp_path / "all.h5")
    assert len(source.ids) == 6
    for video in source.ids:
        with pytest.raises(InputError, match="never followed"):
            source.read(video)


def test_hdf5s_fill_value_does_not_pass_for_features(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_dataset("a", (3, 2), "f4")
    with pytest.raises(InputError, match="never written"):
        read_feature_file(tmp_path / "all.h5")


def test_npz_holds_no_objects(tmp_path):
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        read_feature_file(save(tmp_path / "a.npz", {"a": np.array([[{}]], object)}))


def test_a_small_file_cannot_claim_a_huge_array(tmp_path):
    shape, header = (2**30, 768), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    torch.save(torch.zeros(1).expand(shape), tmp_path / "a.pth")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", shape, "f4", chunks=(1, 768))
    for name in ("a.npy", "a.npz", "a.pth", "a.h5"):
        with pytest.raises(InputError, match="past the limit of 2 GiB"):
            read_feature_file(tmp_path / name)


@pytest.mark.parametrize(
    ("video", "known", "expected"),
    [
        ("clip.mp4", ["clip"], "clip"),
        ("clip", ["clip.MOV"], "clip.MOV"),
        ("v_clip", ["clip.mp4"], "clip.mp4"),
        ("clip.mp4", ["v_clip"], "v_clip"),
        ("clip.mp4", ["clip", "clip.mp4"], "clip.mp4"),
        ("caf\u00e9", ["cafe\u0301"], "cafe\u0301"),
        ("2_-IXKOGg_Vos", ["-IXKOGg_Vos"], "-IXKOGg_Vos"),
        ("2_clip", ["clip"], None),
        ("clip.mp4", ["clip.mov"], None),
        ("clip.1", ["clip"], None),
        ("00607", ["607"], None),
    ],
)
def test_ids_match_across_spellings(video, known, expected):
    assert IdIndex(known).match(video) == expected


def test_an_id_that_fits_two_videos_is_refused():
    with pytest.raises(InputError, match=r"could be clip\.mov or clip\.mp4"):
        IdIndex(["clip.mp4", "clip.mov"]).match("clip")
