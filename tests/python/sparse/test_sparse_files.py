"""`save` and `load`, against the safetensors package and docs/sparsity.md."""

import contextlib
import json
import os
import random
from pathlib import Path

import pytest
import safetensors.torch
import torch

import sateen as st
from reference import FLOATS, assert_equal, exact_linear, small_integers, type_name
from sparse_cases import block_of, with_random_mask

FIXTURE = Path(__file__).with_name("sparse_format_1.safetensors")
IN_FIXTURE = {
    "plain": torch.tensor([0, 1, 0, 2, 3], dtype=torch.bfloat16),
    "block.weight": torch.tensor([[1, 0, 0, 0, 2, 0, 3.0], [0, 0, 4, 5, 0, 6, 7]]),
}


def read(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    return safetensors.torch.load(Path(path).read_bytes()), metadata


def expand(arrays, metadata, name):
    """A reader that knows only the documented format."""
    v, m = block_of(metadata[f"{name}.pattern"])
    shape, values = json.loads(metadata[f"{name}.shape"]), arrays[f"{name}.values"]
    rows, groups, _ = values.shape
    pairs = arrays[f"{name}.positions"].long()[..., None] >> torch.tensor([0, 2, 4, 6]) & 3
    places = pairs.reshape(rows, -1, 2)[:, :groups]
    if m > 4:
        places = arrays[f"{name}.columns"].long().repeat_interleave(v, 0)[:rows].gather(2, places)
    dense = values.new_zeros(rows, groups, m).scatter(2, places, values)
    return dense.flatten(1)[:, : shape[-1]].reshape(shape)


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_a_saved_file_has_the_documented_format(device, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = {
        "a": with_random_mask(small_integers(70, 33, dtype=dtype), "2:4", device),
        "a.b/ü": with_random_mask(small_integers(3, 23, 101, dtype=dtype), "16:2:7", device),
        "": with_random_mask(small_integers(9, dtype=dtype), "64:2:4", device),
    }
    st.save("w.safetensors", {name: sparse for name, (sparse, _) in pairs.items()})
    assert [each.name for each in tmp_path.iterdir()] == ["w.safetensors"]
    loaded = st.load("w.safetensors", device, framework="torch")
    assert loaded.keys() == pairs.keys()
    for name, (sparse, dense) in pairs.items():
        assert_equal(expand(*read("w.safetensors"), name), dense, name)
        assert (loaded[name].pattern, loaded[name].device) == (sparse.pattern, sparse.device)
        assert_equal(loaded[name].to("cpu").to_dense(), dense, name)


def test_format_1_is_read_and_written(tmp_path):
    loaded = st.load(FIXTURE, framework="torch")
    assert_equal({name: each.to_dense() for name, each in loaded.items()}, IN_FIXTURE)
    st.save(tmp_path / "again", st.load(FIXTURE))
    (arrays, metadata), expected = read(tmp_path / "again"), read(FIXTURE)
    assert_equal(arrays, expected[0])
    assert metadata == expected[1]


@pytest.mark.parametrize(
    ("key", "index", "value", "cause"),
    [
        ("sateen.format", None, "2", "it has format 2"),
        ("sateen.format", None, None, "not written by Sateen"),
        ("plain.pattern", None, None, '"plain.positions" belongs to no sparse tensor'),
        ("plain.pattern", None, "3:4", 'the pattern is "3:4"'),
        ("plain.shape", None, None, "has no shape"),
        ("plain.shape", None, "[]", "has no axes"),
        ("plain.shape", None, "[-5]", "not a short list of counts"),
        ("plain.shape", None, f"[{2**32}, {2**32}, 5]", "too large"),
        ("plain.shape", None, "[9]", r'"plain.values" of BF16 with shape \[1, 3, 2\]'),
        ("block.weight.columns", None, None, 'needs an array "block.weight.columns"'),
        ("plain.positions", (0, 0), 0x45, "group 0 of row 0 do not ascend"),
        ("plain.values", (0, 1, 1), 1, "row 0 has a value past its last column"),
        ("block.weight.columns", (0, 0, 3), 5, r"block \[0, 0\] keeps columns \[0, 2, 3, 5\]"),
        ("block.weight.columns", (0, 1, 1), 0, r"block \[0, 1\] .* must ascend"),
    ],
)
def test_each_fault_is_named(key, index, value, cause, tmp_path):
    arrays, metadata = read(FIXTURE)
    table = arrays if key in arrays else metadata
    if index is not None:
        table[key][index] = value
    elif value is None:
        del table[key]
    else:
        table[key] = value
    safetensors.torch.save_file(arrays, tmp_path / "bad", metadata)
    with pytest.raises(ValueError, match=f"load: .*bad cannot be used: .*{cause}"):
        st.load(tmp_path / "bad")


def test_every_truncation_and_an_extension_are_refused(tmp_path):
    whole = FIXTURE.read_bytes()
    for content in [*(whole[:size] for size in range(len(whole))), whole + b"\0"]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match="cannot be used"):
            st.load(tmp_path / "bad")


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_file_is_refused_or_means_what_it_says(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "w"
    pattern = ["2:4", "16:2:5", "16:2:8", "32:2:200"][seed]
    st.save(path, {"w": with_random_mask(small_integers(19, 25), pattern, "cpu")[0]})
    whole, accepted = path.read_bytes(), 0
    for _ in range(400):
        content = bytearray(whole)
        for _ in range(rng.choice([1, 1, 3])):
            # The header is at the start, and the indices are at the end.
            place = rng.choice([rng.randrange(320), -rng.randint(1, 64)])
            content[place] = rng.choice([rng.randrange(256), rng.choice(b"0123456789")])
        path.write_bytes(content)
        loaded = None
        with contextlib.suppress(ValueError):
            loaded = st.load(path, framework="torch")["w"]
        if loaded is not None:
            accepted += 1
            dense = loaded.to_dense()
            assert_equal(dense, expand(*read(path), "w"))
            if dense.isfinite().all():
                x = torch.eye(loaded.shape[-1])
                torch.testing.assert_close(st.linear(x, loaded), exact_linear(x, dense))
    assert 0 < accepted < 200


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "w"
    path.write_text("kept")
    with pytest.raises(TypeError, match="save: 'w' names a Tensor"):
        st.save(path, {"w": torch.ones(4)})
    with pytest.raises(OSError, match="save: cannot write"):
        st.save(path / "below", st.load(FIXTURE))
    with pytest.raises(FileNotFoundError, match=r"load: cannot read .*absent"):
        st.load(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        st.load(tmp_path)
    assert path.read_text() == "kept"


def test_save_writes_through_a_link(tmp_path):
    link, target = tmp_path / "latest", tmp_path / "w"
    st.save(target, {})
    link.symlink_to(target.name)
    st.save(link, st.load(FIXTURE))
    assert link.is_symlink()
    assert st.load(target).keys() == IN_FIXTURE.keys()


def test_save_makes_the_file_that_a_dangling_link_names(tmp_path):
    first, second = tmp_path / "latest", tmp_path / "stable"
    first.symlink_to(second.name)
    second.symlink_to("runs/w")
    st.save(first, st.load(FIXTURE))
    assert (first.is_symlink(), second.is_symlink()) == (True, True)
    assert st.load(tmp_path / "runs/w").keys() == IN_FIXTURE.keys()


@pytest.mark.parametrize("target", ["loop", "missing/../loop"])
def test_save_refuses_a_loop_of_links(tmp_path, target):
    (link := tmp_path / "loop").symlink_to(target)
    with pytest.raises(OSError, match="symbolic links"):
        st.save(link, {})
    assert link.is_symlink()


def test_save_replaces_only_a_regular_file(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with pytest.raises(OSError, match=r"save: cannot write .*pipe"):
        st.save(pipe, {})
    for folder in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(IsADirectoryError):
            st.save(folder, {})
    assert pipe.is_fifo()
    assert list(tmp_path.iterdir()) == [pipe]
