import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, case, copy_speed, first_batch, rate, remove, seconds, sync

import feedline as fl

TITLE = "Tokens and packs"
RANDOM = np.random.default_rng(0)
TOKENIZERS = {"GPT-2": "openai-community/gpt2", "BERT": "google-bert/bert-base-uncased"}
SAME_TOKENIZER = (
    "both wait for the same tokenizer, whose results are a Python object a row, read under the GIL"
)


def corpus(size, characters):
    """Python's own sources, which every machine has, cut into documents of about `size` characters."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    text = "".join(path.read_text("utf-8", "replace") for path in paths if "-packages" not in str(path))
    text = (text * 8)[:characters]
    edges = np.cumsum(RANDOM.integers(1, 2 * size, len(text) // size)).tolist()
    return [text[start:stop] for start, stop in zip([0, *edges], edges)]


def tokenising(folder, label, size, characters, cause=SAME_TOKENIZER):
    import datasets
    import tokenizers

    texts, path, out = corpus(size, characters), folder / "text.parquet", folder / "out"
    pq.write_table(pa.table({"text": texts}), path, row_group_size=4_000_000 // size, compression="none")
    tokenizer = tokenizers.Tokenizer.from_pretrained(TOKENIZERS[label])
    encode = (
        tokenizer.compile().encode_batch if hasattr(tokenizer, "compile") else tokenizer.encode_batch_fast
    )
    source = fl.read(path).map(fl.text.tokenize("text", tokenizer)).select("input_ids")
    theirs = datasets.Dataset.from_parquet(str(path))

    def bare(step):
        for start in range(0, len(texts), step):
            encode(texts[start : start + step])

    def with_datasets(processes):
        out.mkdir()
        theirs.map(
            lambda batch: {"input_ids": [each.ids for each in encode(batch["text"])]},
            batched=True,
            remove_columns=["text"],
            num_proc=processes,
            cache_file_name=str(out / "tokens.arrow"),
            new_fingerprint="tokens",
        )
        sync(out)

    megabytes = sum(map(len, texts)) / 1e6
    ours = megabytes / seconds(lambda: fl.write(source, out), before=lambda: remove(out))
    limit = megabytes / min(seconds(lambda step=step: bare(step), 2) for step in (1000, 20_000))
    peer = megabytes / min(seconds(lambda n=n: with_datasets(n), 1, lambda: remove(out)) for n in (None, 2))
    workload = f"{megabytes:.2g} MB of text to a store of {label} tokens, {size:,} characters a document"
    name = f"tokenizers {tokenizers.__version__}, results unread"
    return Row(workload, "MB/s", ours, {"Hugging Face map": peer}, 2, (name, limit), cause=cause)


@case
def tokenise_documents(folder):
    return tokenising(folder, "GPT-2", 4000, 40_000_000)


@case
def tokenise_sentences(folder):
    yield tokenising(folder, "BERT", 150, 24_000_000)
    cause = "half of the time is the same tokenizer, and the rest the fixed cost of writing a store"
    yield tokenising(folder, "BERT", 150, 200_000, cause)


def token_table(lengths):
    offsets = np.cumsum(np.append(0, lengths))
    tokens = RANDOM.integers(0, 50_000, offsets[-1], np.int32)
    return pa.table({"input_ids": pa.LargeListArray.from_arrays(offsets, tokens)})


@case
def packed_batches(folder):
    import grain
    import litdata
    import torch
    from litdata.streaming.cache import Cache

    length, size = 1024, 32
    table = token_table(RANDOM.integers(1, 1000, 60_000))
    stored = fl.write(table, folder / "tokens")
    rows = [{"input_ids": each.values.to_numpy()} for each in table["input_ids"]]

    def tokens(batch):
        return len(batch["input_ids"] if isinstance(batch, dict) else batch) * length

    def ours(split, columns=("input_ids", "position_ids", "segment_ids")):
        packs = fl.text.pack(stored, "input_ids", length, split, seed=0).select(columns)
        return rate(fl.Loader(packs, size, shuffle=True).__iter__, tokens, 0.25)

    def with_grain(packer, **options):
        """Over documents that are already in memory, which flatters it."""
        source = grain.MapDataset.source(rows).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))
        return rate(
            lambda: packer(source, length_struct={"input_ids": length}, **options).batch(size), tokens, 0.2, 2
        )

    cache = Cache(str(folder / "litdata"), chunk_bytes="64MB", item_loader=litdata.TokensLoader())
    for number, row in enumerate(rows):
        cache[number] = torch.from_numpy(row["input_ids"].copy())
    cache.done()
    cache.merge()

    def with_litdata(workers):
        """Tokens alone: it does not mark where documents end."""
        blocks = litdata.StreamingDataset(
            str(folder / "litdata"), item_loader=litdata.TokensLoader(length), shuffle=True
        )
        loader = torch.utils.data.DataLoader(
            blocks, size, num_workers=workers, persistent_workers=workers > 0
        )
        return rate(lambda: loader, tokens, 0.3, 2)

    peers = {
        "Grain": with_grain(grain.experimental.ConcatThenSplitIterDataset),
        "LitData": max(map(with_litdata, (0, 2))),
    }
    copy = copy_speed() / 4
    cause = "the time goes to reading scattered documents from memory and writing the batches"
    own, limit = ours(True, ["input_ids"]), ("a memory copy within the cache", copy)
    yield Row("Shuffled packs of 1,024 tokens, batch 32", "tokens/s", own, peers, 5, limit, cause=cause)
    note, limit = "three arrays, where LitData gives the tokens alone", (limit[0], copy / 3)
    yield Row("The same with positions and segments", "tokens/s", ours(True), peers, 5, limit, note, cause)
    best = max(
        with_grain(grain.experimental.BestFitPackIterDataset, num_packing_bins=bins) for bins in (32, 256)
    )
    yield Row("The same with whole documents, by best fit", "tokens/s", ours(False), {"Grain": best}, 5)

    table = token_table(RANDOM.integers(1, 32, 20_000))
    stored = fl.write(table, folder / "short")
    rows = [{"input_ids": each.values.to_numpy()} for each in table["input_ids"]]
    peer = {"Grain": with_grain(grain.experimental.ConcatThenSplitIterDataset)}
    yield Row("Such packs, split, of 20k documents of 16 tokens", "tokens/s", ours(True), peer, 5)


@case
def first_run(folder):
    fl.write(token_table(RANDOM.integers(1, 100, 99)), folder / "store")
    packs = "fl.text.pack(fl.open(sys.argv[1]), ['input_ids', 'labels'], 128, split=False, seed=0)"
    cause = "Numba compiles the kernels that plan, find and fill the packs"
    return first_batch("stored tokens, packed,", packs, folder / "store", cause=cause)


@case
def planning(folder):
    stored = fl.write(token_table(RANDOM.integers(1, 32, 10_000_000)), folder / "tokens")
    for split, how in (True, "split"), (False, "whole, by best fit"):
        taken = seconds(
            lambda split=split: fl.text.pack(fl.open(stored.path), "input_ids", 64, split, seed=0), 2
        )
        yield Row(f"Planning shuffled packs of 10M documents, {how}", "s", taken, target=5)
