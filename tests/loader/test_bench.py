import re

from loading import numbered_store


def test_it_prints_rates_and_where_the_time_goes(cli, tmp_path):
    numbered_store(tmp_path / "d", 5000)
    done = cli("bench", tmp_path / "d", "--seconds", "0.05", "--batch-size", "10")
    assert done.returncode == 0
    assert "5,000 rows" in done.stdout and "time in fetch" in done.stdout
    rows, batches = (
        int(n.replace(",", "")) for n in re.search(r"steady +(\S+) +(\S+)", done.stdout).groups()
    )
    assert abs(rows - 10 * batches) <= 10 < rows


def test_mistakes_give_a_message(cli, tmp_path):
    numbered_store(tmp_path / "d", 5)
    for arguments, word in (
        ([tmp_path / "absent"], "absent"),
        ([tmp_path / "d", "--batch-size", "0"], "batch_size"),
    ):
        done = cli("bench", *arguments)
        assert done.returncode == 1 and word in done.stderr
