import re
import runpy
import sys
from pathlib import Path

import torch


def test_the_cd_grab_example_trains_and_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--seeds", "2", "--epochs", "5", "--plot", str(tmp_path / "a.png")])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    runpy.run_path(str(Path(__file__).parents[2] / "examples/cd_grab.py"), run_name="__main__")
    reshuffled, learned = map(float, re.findall(r"training loss (\S+)", capsys.readouterr().out))
    assert learned < reshuffled < 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
