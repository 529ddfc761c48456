import feedline as fl

LEFT = {"filename": [f"{n}.hip" for n in range(50)], "content": [f"h{n}" for n in range(50)]}
RIGHT = {"filename": [f"{n}.cu" for n in range(60, 9, -1)], "content": [f"c{n}" for n in range(60, 9, -1)]}


def check(dataset):
    rows = dataset[:]
    assert list(zip(rows["left_content"], rows["right_content"])) == [
        (f"h{n}", f"c{n}") for n in range(10, 50)
    ]


def test_pairs_are_written_by_executors(spark, tmp_path):
    check(fl.write(fl.pair(LEFT, RIGHT), tmp_path / "pairs", engine=spark))


def test_dataframes_can_be_sides(spark, tmp_path):
    sides = [
        fl.from_spark(spark.createDataFrame(list(zip(*side.values())), list(side))) for side in (LEFT, RIGHT)
    ]
    check(fl.write(fl.pair(*sides), tmp_path / "pairs"))
