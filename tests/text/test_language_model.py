import json
import runpy
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/language_model.py"


def test_it_learns_and_a_resumed_run_equals_an_unbroken_one(tmp_path, capsys, monkeypatch):
    corpora = {"cats": "The cat sat on mat number {}.", "sums": "{} plus one is more."}
    for name, pattern in corpora.items():
        (tmp_path / f"{name}.jsonl").write_text(
            "\n".join(json.dumps({"text": pattern.format(n)}) for n in range(12))
        )

    def run(folder, steps):
        options = f"--weights 3 1 --length 16 --batch-size 3 --folder {folder} --steps {steps}".split()
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "cats.jsonl", "sums.jsonl", *options])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]

    monkeypatch.chdir(tmp_path)
    losses = run("unbroken", 12)
    assert len(losses) == 12 and losses[-1] < 0.7 * losses[0]
    assert run("broken", 3) + run("broken", 5) + run("broken", 12) == losses
