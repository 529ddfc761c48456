import ast
from pathlib import Path

import pytest

import feedline as fl


def test_every_public_name_loads_and_editors_see_it():
    tree = ast.parse(Path(fl.__file__).read_text())
    typed = {
        alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert typed - {None} == set(dir(fl))
    assert all(getattr(fl, name) is not None for name in dir(fl))
    assert callable(fl.write)


def test_info_does_without_numba(python, tmp_path):
    fl.write({"id": [1, 2]}, tmp_path / "store")
    said = python(
        f"import sys, feedline.cli as c; c.main(['info', '{tmp_path}/store']); print('numba' in sys.modules)"
    )
    assert "2 rows" in said and said.split()[-1] == "False"


def test_help_and_import_load_nothing_heavy(python):
    program = (
        "import sys, feedline.cli as c; c.build_parser(); print({'numpy', 'pyarrow'} & set(sys.modules))"
    )
    assert python(program) == "set()\n"


def test_the_first_batch_needs_no_optional_package(python, dataset):
    program = """
import sys, feedline as fl
next(iter(fl.Loader(fl.open(sys.argv[1]), 8, shuffle=True)))
print({"pandas", "torch", "obstore", "h5py", "pyarrow.compute"} & set(sys.modules))
"""
    assert python(program, dataset.path) == "set()\n"


def test_compiled_kernels_are_loaded_without_the_compiler(python, dataset):
    program = """
import sys, feedline as fl
print(sum(len(batch["tokens"]) for batch in fl.Loader(fl.open(sys.argv[1]), 8, shuffle=True)))
print("numba.np.linalg" in sys.modules)
"""
    python(program, dataset.path)
    assert python(program, dataset.path) == "200\nFalse\n"


def test_a_missing_extra_says_how_to_install_it(dataset, monkeypatch, tmp_path):
    import sys

    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="pip install h5py"):
        fl.export(dataset, tmp_path / "out.h5")
