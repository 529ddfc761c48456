import pickle

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import feedline as fl

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
TEXTS = ["Hello, world!", "", " naïve café 🙂 日本語\r\n", "a\0b", "word " * 3000]


def tokens(transform, texts=TEXTS):
    return fl.stream({"text": texts}).map(transform).to_arrow()["input_ids"].to_pylist()


def own_tokens(tokenizer, texts):
    """What the library gives by itself. From version 1 on, a tokenizer is compiled first."""
    ready = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [each.ids for each in ready.encode_batch(texts)]


@pytest.mark.parametrize(
    "name, hello", [(GPT2, [15496, 11, 995, 0]), (BERT, [101, 7592, 1010, 2088, 999, 102])]
)
def test_real_tokenizers(tmp_path, name, hello):
    texts = TEXTS + [f"Line {number} of many. " * 40 for number in range(1500)]
    dataset = fl.write(
        fl.stream({"text": texts}).as_source().map(fl.text.tokenize("text", name)), tmp_path / "s"
    )
    assert dataset[0]["input_ids"].tolist() == hello and dataset[0]["input_ids"].dtype == np.int32
    wanted = own_tokens(Tokenizer.from_pretrained(name), texts)
    assert dataset.to_arrow().to_pydict() == {"text": texts, "input_ids": wanted}


def test_endings():
    plain = tokens(fl.text.tokenize("text", GPT2))
    assert tokens(fl.text.tokenize("text", GPT2, eos=True)) == [[*each, 50256] for each in plain]
    assert tokens(fl.text.tokenize("text", GPT2, eos="!"), ["", ""]) == [[0], [0]]
    assert tokens(fl.text.tokenize("text", BERT, eos=True), ["hello", ""]) == [[101, 7592, 102], [101, 102]]
    assert tokens(fl.text.tokenize("text", BERT, eos=102, special_tokens=False), ["hello"]) == [[7592, 102]]


def test_a_tokenizers_own_settings_neither_cut_nor_pad(tmp_path):
    tokenizer = Tokenizer.from_pretrained(BERT)
    wanted = [each.ids for each in tokenizer.encode_batch(TEXTS)]
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for given in (tokenizer, tmp_path, str(tmp_path / "tokenizer.json")):
        assert tokens(pickle.loads(pickle.dumps(fl.text.tokenize("text", given)))) == wanted
    assert len(tokenizer.encode(TEXTS[-1])) == 8


def test_a_transformers_tokenizer(tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    wanted = [[*each, 50257] for each in tokenizer(TEXTS)["input_ids"]]
    tokenizer(TEXTS, truncation=True, max_length=2)  # This leaves truncation switched on.
    tokenizer.save_pretrained(tmp_path)
    for given in (tokenizer, tmp_path, tmp_path / "tokenizer.json"):
        assert tokens(fl.text.tokenize("text", given, eos=True)) == wanted


def small(*words):
    tokenizer = Tokenizer(
        models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="?")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def test_bad_rows_are_named_or_skipped(tmp_path):
    path = tmp_path / "text.jsonl"
    path.write_text('{"text": "a b"}\n{"text": null}\n{"text": "a c"}\n{"text": "b"}\n')
    source = fl.read(path).map(fl.text.tokenize("text", small("a", "b"), into="ids"))
    with pytest.raises(fl.RecordError, match="text.jsonl, line 2, column 'text': expected text, found null"):
        fl.write(source, tmp_path / "s")
    dataset = fl.write(source, tmp_path / "s", on_error="skip")
    assert [row["ids"].tolist() for row in dataset] == [[0, 1], [1]]
    assert [reject["line"] for reject in dataset.rejects] == [2, 3]


def test_a_store_is_reused_only_for_the_same_tokenizer(tmp_path):
    def write(tokenizer, **options):
        return fl.write(texts.map(fl.text.tokenize("text", tokenizer, **options)), tmp_path / "s")

    texts = fl.write({"text": ["a b"]}, tmp_path / "texts")
    assert write(small("a", "b")).identity == write(small("a", "b")).identity
    for tokenizer, options in (small("b", "a"), {}), (small("a", "b"), {"eos": "a"}):
        with pytest.raises(fl.FeedlineError, match="exists"):
            write(tokenizer, **options)


def test_bad_arguments(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    for tokenizer, eos, message in [
        (tmp_path / "absent.json", False, "there is no tokenizer"),
        (tmp_path / "other.json", False, "is not a tokenizer.json"),
        (str.split, False, "expected a tokenizer"),
        (small("a"), True, "cannot tell which token"),
        (small("a"), "</s>", "vocabulary"),
        (small("a"), 7, "vocabulary"),
    ]:
        with pytest.raises(fl.FeedlineError, match=message):
            fl.text.tokenize("text", tokenizer, eos)
    with pytest.raises(fl.FeedlineError, match="needs text"):
        tokens(fl.text.tokenize("text", small("a")), [1, 2])
