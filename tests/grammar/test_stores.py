"""`compact`, `expand` and `feedline encode`."""

import pickle

import h5py
import numpy as np
import pytest

import feedline as fl
from feedline.errors import UsageError
from feedline.grammar import Codec, molecules, programs


def drawn(codec, count):
    return codec.sample(np.zeros((count, *codec.shape), np.float32), 0)


def lines(path, strings):
    path.write_text("".join(f"{string}\n" for string in strings))
    return path


@pytest.mark.parametrize("make", [programs, molecules])
def test_a_small_store_gives_the_dense_arrays(make, tmp_path):
    codec = make()
    strings = drawn(codec, 2500)
    x, masks = codec.encode(strings)
    compact, expand = pickle.loads(pickle.dumps((codec.compact("text"), codec.expand)))
    fl.write(fl.read(lines(tmp_path / "in.txt", strings), format="text").map(compact), tmp_path / "s")
    assert 20 * sum(path.stat().st_size for path in (tmp_path / "s").rglob("*")) < x.nbytes + masks.nbytes
    dataset, seen = fl.open(tmp_path / "s").map(expand), []
    for batch in fl.Loader(dataset, 300, shuffle=True):
        assert list(batch) == ["text", "x", "masks"]
        assert np.array_equal(batch["x"], x[batch.rows]) and np.array_equal(batch["masks"], masks[batch.rows])
        seen += batch.rows.tolist()
    assert sorted(seen) == list(range(2500))
    assert np.array_equal(pickle.loads(pickle.dumps(dataset))[7]["masks"], masks[7])


def test_bad_strings_are_named_or_listed(tmp_path):
    path = lines(tmp_path / "in.txt", ["CC", "C.C", "CO", "C1CC", "C" * 99, "N"])
    source = fl.read(path, format="text").map(molecules().compact("text"))
    with pytest.raises(fl.RecordError, match="no terminal") as caught:
        fl.write(source, tmp_path / "s")
    assert (caught.value.file, caught.value.line, caught.value.position) == (str(path), 2, 1)
    dataset = fl.write(source, tmp_path / "s", on_error="skip")
    assert dataset[:]["text"] == ["CC", "CO", "N"]
    assert [(reject["line"], reject["column"]) for reject in dataset.rejects] == [
        (n, "text") for n in (2, 4, 5)
    ]


def test_steps_of_another_codec_are_refused(tmp_path):
    first, second = Codec("S -> 'a' S | 'b'", 4), Codec("S -> 'b' | 'a' S", 4)
    source = fl.read(lines(tmp_path / "in.txt", ["b", "aab"]), format="text")
    dataset = fl.write(source.map(first.compact("text")), tmp_path / "s")
    with pytest.raises(UsageError, match="this codec's grammar"):
        dataset.map(second.expand)[0]
    with pytest.raises(fl.RecordError, match="row 1.*3 steps"):
        dataset.map(Codec("S -> 'a' S | 'b'", 2).expand)[:]
    with pytest.raises(FileExistsError):
        fl.write(source.map(second.compact("text")), tmp_path / "s")


def test_the_command_makes_the_dump_of_sd_vae(cli, tmp_path):
    strings = drawn(programs(), 600)
    files = lines(tmp_path / "a.txt", strings[:200]), lines(tmp_path / "b", [*strings[200:], "v1"])
    failed = cli("encode", *files, tmp_path / "out.h5", "--grammar", "programs")
    assert failed.returncode == 1 and "line 401" in failed.stderr

    def dump(*options):
        done = cli("encode", *files, tmp_path / "out.h5", "--grammar", "programs", "--skip-bad", *options)
        assert done.returncode == 0 and "line 401" in done.stderr
        with h5py.File(tmp_path / "out.h5") as file:
            return {name: array[:] for name, array in file.items()}

    first = dump()
    assert {name: array.dtype for name, array in first.items()} == {"x_train": "i1", "masks_train": "i1"}
    order = programs().decode(first["x_train"])
    assert sorted(order) == sorted(strings) and order != strings
    assert np.array_equal(first["masks_train"], programs().encode(order)[1])
    assert np.array_equal(dump("--overwrite", "--seed", 0, "--phase", "test")["x_test"], first["x_train"])
    assert not np.array_equal(dump("--overwrite", "--seed", 1)["x_train"], first["x_train"])
    assert programs().decode(dump("--overwrite", "--in-order")["x_train"]) == strings
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "b", "out.h5"]


def test_the_command_takes_molecules_stores_and_grammar_files(cli, tmp_path):
    path = lines(tmp_path / "in.smi", ["CC=O", "[N+2]"])
    assert "lossy" in cli("encode", path, tmp_path / "s", "--grammar", "molecules").stderr
    assert cli("encode", path, tmp_path / "s", "--grammar", "molecules", "--lossy").returncode == 0
    assert (
        cli("encode", tmp_path / "s", tmp_path / "m.h5", "--grammar", "molecules", "--lossy").returncode == 0
    )
    with h5py.File(tmp_path / "m.h5") as file:
        assert molecules(lossy=True).decode(file["x"][:]) == ["CC=O", "[N+1]"]
    grammar = lines(tmp_path / "g", ["S -> 'a' S | 'b'"])
    arguments = "encode", lines(tmp_path / "ab.txt", ["ab"]), tmp_path / "ab", "--grammar", grammar
    assert "--max-steps" in cli(*arguments).stderr
    assert cli(*arguments, "--max-steps", 4).returncode == 0
    assert fl.open(tmp_path / "ab")[0]["steps"].tolist() == [0, 1]


def test_a_source_is_encoded_and_expanded_in_small_blocks(tmp_path):
    codec = Codec("S -> 'a' S | 'b'", 4096)
    source = fl.read(lines(tmp_path / "in.txt", ["ab"] * 2500 + ["ba"]), format="text").map(codec.compact())
    dataset = fl.write(source, tmp_path / "s", on_error="skip")
    assert (len(dataset), dataset.rejects[0]["line"]) == (2500, 2501)
    dense = fl.read(tmp_path / "s").map(codec.expand).to_arrow()
    assert len(dense) == 2500 and max(batch.nbytes for batch in dense.to_batches()) < 20e6


@pytest.mark.parametrize("options", [[], ["--skip-bad"], ["--format", "csv"]])
def test_the_command_suggests_a_column_for_a_table(tmp_path, cli, options):
    table = lines(tmp_path / "a.csv", ["program,score", "return:v0,1"])
    assert "--column" in cli("encode", table, tmp_path / "out", "--grammar", "programs", *options).stderr


def test_the_command_passes_over_empty_lines(tmp_path, cli):
    (tmp_path / "a.txt").write_text("return:v0\n\nreturn:v1\n\n")
    assert (
        cli("encode", tmp_path / "a.txt", tmp_path / "out", "--grammar", "programs", "--skip-bad").returncode
        == 0
    )
    dataset = fl.open(tmp_path / "out")
    assert (len(dataset), [reject["line"] for reject in dataset.rejects]) == (1, [3])
