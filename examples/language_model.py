"""Train a small language model on a mix of packed corpora. Stop it at any time: the same command resumes.

    python examples/language_model.py books.jsonl code.parquet --weights 3 1 --folder run --steps 1000

Each corpus is anything that fl.read takes and that has a column `text`.
"""

import argparse
from pathlib import Path

import torch

import feedline as fl

TOKENIZER, VOCABULARY = "openai-community/gpt2", 50_257
WIDTH, HEADS = 32, 2


class Model(torch.nn.Module):
    def __init__(self, length):
        super().__init__()
        self.tokens, self.positions = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Embedding(length, WIDTH)
        self.block = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)

    def forward(self, batch):
        # A token attends to the earlier ones of its own document.
        segments = batch["segment_ids"]
        visible = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        logits = self.head(self.block(hidden, ~visible.repeat_interleave(HEADS, dim=0))[:, :-1])
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"][:, 1:].flatten())


def mixed_packs(args):
    tokenize, parts = fl.text.tokenize("text", TOKENIZER, eos=True), []
    for number, corpus in enumerate(args.corpora):
        # A second run finds the finished store, and tokenises nothing.
        tokens = fl.write(fl.read(corpus).map(tokenize).select("input_ids"), args.folder / f"{number}.feed")
        parts.append(fl.text.pack(tokens, ["input_ids", "labels"], args.length, seed=0))
    return fl.mix(parts, args.weights or [1] * len(parts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--weights", type=float, nargs="+")
    parser.add_argument("--folder", type=Path, default=Path("run"))
    parser.add_argument("--steps", type=int, default=1000, help="stop after this step")
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    loader, model = (
        fl.Loader(mixed_packs(args), args.batch_size, shuffle=True, output="torch"),
        Model(args.length),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}
    checkpoint, step = args.folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    while step < args.steps:
        for batch in loader:
            loss = model(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            print(f"step {step}: loss {loss.item():.5f}")
            if step % 100 == 0 or step == args.steps:
                saved = {"step": step} | {name: part.state_dict() for name, part in parts.items()}
                torch.save(saved, checkpoint.with_suffix(".part"))
                checkpoint.with_suffix(".part").replace(checkpoint)
            if step == args.steps:
                break


if __name__ == "__main__":
    main()
