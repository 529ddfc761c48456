"""Install the peers in an environment of their own, time them beside feedline, and print the table."""

import argparse
import json
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import harness
import table

HERE = Path(__file__).resolve().parent
ENVIRONMENT, RESULTS = HERE.parent / ".venv-peers", HERE / "results"
SUITES = [module.name for module in pkgutil.iter_modules([str(HERE / "suites")]) if module.name[0] != "_"]
PEER_SETTINGS = {
    "HF_DATASETS_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_ETAG_TIMEOUT": "300",  # The Hub's client overflows on an inherited timeout of more than 24 days.
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def install_peers():
    pip = [ENVIRONMENT / "bin/python", "-m", "pip", "install", "--quiet"]
    subprocess.run([HERE.parent / "scripts/install-tools"], check=True)
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([*pip, "-r", HERE / "peers.txt", "-e", f"{HERE.parent}[all]"], check=True)
    subprocess.run([*pip, "--no-deps", "-r", HERE / "peers-no-deps.txt"], check=True)


def run_case(suite, name):
    multiprocessing.set_start_method("fork")  # The peers' workers then share data that is in memory.
    import_module(f"suites.{suite}")
    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as folder:
        os.environ["HF_DATASETS_CACHE"] = f"{folder}/huggingface-cache"
        rows = harness.CASES[suite, name](Path(folder))
        rows = [asdict(row) for row in ([rows] if isinstance(rows, harness.Row) else rows)]
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{suite}.{name}.json").write_text(json.dumps(rows))
    print("\n".join(table.lines(rows)), flush=True)
    for row in rows:
        explained = row["cause"] or row["way"] not in ("", "Large, Python")  # A grid's text covers the rest.
        if table.falls_short(row) and not explained:
            print(f"{suite}.{name} falls short and gives no cause: {row['workload']}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"by default all: {', '.join(SUITES)}")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run only the cases with this in their name"
    )
    parser.add_argument("--here", action="store_true", help="use this interpreter, and install nothing")
    parser.add_argument("--docs", action="store_true", help="put the latest result of every case in the docs")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ.update(PEER_SETTINGS)
    if not args.here:
        install_peers()
        os.execv(ENVIRONMENT / "bin/python", [ENVIRONMENT / "bin/python", __file__, "--here", *sys.argv[1:]])
    if args.case:
        return run_case(args.suites[0], args.case)
    failed = []
    for suite in args.suites or SUITES:
        module = import_module(f"suites.{suite}")
        print(f"\n### {module.TITLE}\n\n{table.header(module)}", flush=True)
        for name in [name for owner, name in harness.CASES if owner == suite and args.only in name]:
            if subprocess.run([sys.executable, __file__, "--here", suite, "--case", name]).returncode:
                (RESULTS / f"{suite}.{name}.json").unlink(missing_ok=True)
                failed.append(f"{suite}.{name}")
    if args.docs:
        import_module("publish").update_docs(SUITES, RESULTS, HERE.parent / "docs")
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
