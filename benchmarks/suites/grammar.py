import random

import h5py
import lark
import numpy as np
from harness import Row, case, command, first_batch, rate, remove, run_program, seconds, size_of, sync

import feedline as fl

TITLE = "Grammar encoding"
ROWS = 1_000_000
FRAGMENTS = (
    "C CC C(C) C(C)(C) N O S C(=O) C(=O)N NC(=O) [C@@H](C) [C@H](O) S(=O)(=O) /C=C/ [NH+](C) c1ccc(F)cc1 "
    "c1ccncc1 c1cc(Cl)c(OC)cc1 C1CCN(C)CC1 c1ccc2ccccc2c1 c1nc(C)sc1 N1CCOCC1 c1cc(C#N)ccc1"
)


def programs(count):
    """Of one to five statements, as in SD-VAE's published set-up."""
    rng, codec = np.random.default_rng(0), fl.grammar.programs()
    logits = np.zeros((10_000, *codec.shape), np.float32)
    logits[np.arange(len(logits)), rng.choice(5, len(logits), p=[0.01, 0.09, 0.3, 0.3, 0.3]), 1] = 60
    logits[:, :5, 2] = 30
    return [text for seed in range(count // len(logits)) for text in codec.sample(logits, seed)]


def molecules(count):
    """Chains of common fragments, of 40 to 55 characters, which is the size of ZINC's drug-like molecules."""
    rng, fragments, texts = random.Random(0), FRAGMENTS.split(), []
    for _ in range(count):
        text = "C"
        while len(text) < 40:
            text += rng.choice(fragments) + "C" * rng.randrange(2)
        texts.append(text.replace("//", "/C/") + "C")
    return texts


def save(folder, texts):
    (folder / "in.txt").write_text("\n".join(texts) + "\n")
    return folder / "in.txt"


def to_store(codec, path):
    return fl.write(fl.read(path, format="text").map(codec.compact("text")), path.with_suffix(".feed"))


def store_rate(codec, path, rows):
    return rows / seconds(lambda: to_store(codec, path), 2, lambda: remove(path.with_suffix(".feed")))


def lark_rate(codec, texts, parser):
    rules = {}
    for head, _, body in (label.partition(" -> ") for label in codec.columns if " -> " in label):
        symbols = (
            s.replace("\\", "\\\\").replace("'", '"') if s[0] == "'" else s.lower() for s in body.split()
        )
        rules.setdefault(head.lower(), []).append(" ".join(symbols))
    text = "\n".join(f"{head}: {' | '.join(bodies)}" for head, bodies in rules.items())
    parse = lark.Lark(text, start=next(iter(rules)), parser=parser, lexer="basic").parse
    return rate(lambda: map(parse, texts), lambda tree: 1, duration=0.25)


@case
def programs_to_a_store(folder):
    codec, texts = fl.grammar.programs(), programs(ROWS // 10) * 10
    path, peers = save(folder, texts), {"Lark LALR, trees only": lark_rate(codec, texts, "lalr")}
    yield Row("1M programs to a store, with masks", "rows/s", store_rate(codec, path, ROWS), peers, 50)
    arguments = "encode", path, folder / "cli.feed", "--grammar", "programs"
    spent = seconds(lambda: command(*arguments), 2, lambda: remove(folder / "cli.feed"))
    yield Row("1M programs to a store, by the command", "rows/s", ROWS / spent, peers)
    small = rate(lambda: (codec.encode(texts[at : at + 64]) for at in range(0, ROWS, 64)), lambda _: 64, 0.2)
    yield Row("Programs to dense arrays, 64 a call", "rows/s", small, peers)
    path = save(folder, texts[:1000])
    yield Row("1,000 programs to a store", "rows/s", store_rate(codec, path, 1000), peers)
    x = codec.encode(texts[:20_000])[0]
    yield Row("Dense programs back to strings", "rows/s", len(x) / seconds(lambda: codec.decode(x), 2))
    logits = x.astype(np.float32)
    yield Row("Programs sampled from logits", "rows/s", len(x) / seconds(lambda: codec.sample(logits, 0), 2))


@case
def molecules_to_a_store(folder):
    codec, texts = fl.grammar.molecules(), molecules(ROWS // 10) * 10
    path = save(folder, texts)
    ours = store_rate(codec, path, ROWS)
    cause = (
        "Parsing and the walk of the constraints keep both cores busy, so it follows the processor's speed"
    )
    yield Row("1M molecules to a store, with masks", "rows/s", ours, target=200_000, cause=cause)
    peers = {"Lark Earley, trees only": lark_rate(codec, texts, "earley")}
    yield Row("1M molecules to a store, beside a general parser", "rows/s", ours, peers)
    program = "import sys, feedline.cli; sys.exit(feedline.cli.main())"
    peak = run_program(program, "encode", path, folder / "cli.feed", "--grammar", "molecules")[1]
    yield Row("1M molecules to a store, peak private memory", "MB", peak, target=500)


def batches(name, codec, texts, folder):
    stored, size = to_store(codec, save(folder, texts)), 256
    x, masks = codec.encode(texts)
    with h5py.File(folder / "dense.h5", "w") as file:
        file["x"], file["masks"] = x, masks
    sync(folder / "dense.h5")
    dense = {"dense HDF5": (folder / "dense.h5").stat().st_size / len(texts)}
    ours = size_of(folder / "in.feed") / len(texts)
    yield Row(f"Size of stored {name}, text included", "bytes a row", ours, dense, 20)

    with h5py.File(folder / "dense.h5") as file:
        arrays, rng = [file["x"], file["masks"]], np.random.default_rng(0)

        def epoch(read):
            order = rng.permutation(len(texts))
            for at in range(0, len(order), size):
                yield [read(array, np.sort(order[at : at + size])) for array in arrays]

        ways = {
            "h5py, sorted indices": lambda array, rows: array[rows],
            "h5py, row by row": lambda array, rows: np.stack([array[row] for row in rows.tolist()]),
        }
        peers = {
            way: rate(lambda read=read: epoch(read), lambda pair: len(pair[0]), 0.15, 2)
            for way, read in ways.items()
        }
    loader = fl.Loader(stored.map(codec.expand).select(["x", "masks"]), size, shuffle=True)
    ours = rate(lambda: loader, lambda batch: len(batch["x"]), 0.2)
    yield Row(f"Shuffled dense {name}, batch {size}", "rows/s", ours, peers, 2)


@case
def program_batches(folder):
    return batches("programs", fl.grammar.programs(), programs(30_000), folder)


@case
def molecule_batches(folder):
    return batches("molecules", fl.grammar.molecules(), molecules(8_000), folder)


@case
def first_run(folder):
    cause = "Numba compiles the parser and the grammar's constraints, and the kernels that read, store and shuffle"
    for name, texts in ("programs", ["v1=sin(v0);return:v1"] * 99), ("molecules", molecules(99)):
        source = f"fl.read(sys.argv[1]).map((codec := fl.grammar.{name}()).compact())"
        dense = f"fl.write({source}, sys.argv[2]).map(codec.expand)"
        yield first_batch(f"a file of {name}", dense, save(folder, texts), folder / name, cause=cause)
