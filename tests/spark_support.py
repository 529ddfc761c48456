"""Real Spark on loopback. A process has one context at a time, so each master replaces the last."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

LOCAL = "local[2,2]"
"""Two cores, and two attempts at each task."""
CLUSTER = "local-cluster[2,1,1024]"

_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "4",
    # Short runs are over before the optimising compiler pays.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


class Sessions:
    def __init__(self, folder):
        import pyspark

        self.folder, self.master, self.session = folder, None, None
        # Executors of a local cluster work under SPARK_HOME, so give them one outside the installation.
        home = folder / "home"
        home.mkdir()
        for name in ("bin", "jars", "python"):
            (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
        (home / "RELEASE").touch()
        self.environment = {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_LOCAL_DIRS": str(folder),
            "SPARK_SCALA_VERSION": "2.13",
            "PYSPARK_PYTHON": sys.executable,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        os.environ.update(self.environment)

    def get(self, master, settings=()):
        from pyspark.sql import SparkSession

        if master != self.master:
            if self.session:
                self.session.stop()
            settings = {
                **_SETTINGS,
                **dict(settings),
                "spark.sql.warehouse.dir": str(self.folder / "warehouse"),
            }
            self.session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
            self.master = master
        return self.session

    def close(self):
        from pyspark import SparkContext

        if self.session:
            self.session.stop()
        if gateway := SparkContext._gateway:
            gateway.shutdown()
            gateway.proc.stdin.close()
            gateway.proc.wait(30)
            SparkContext._gateway = SparkContext._jvm = None


@contextlib.contextmanager
def configured(spark, settings):
    before = {key: spark.conf.get(key) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, value in before.items():
            spark.conf.set(key, value)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def assert_only_listed_files(path):
    import feedline as fl

    assert files_in(path) == sorted(["manifest.json", *fl.open(path).manifest.file_names()])


def column(data, name="id"):
    return data.to_arrow()[name].to_pylist()


marks = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]
