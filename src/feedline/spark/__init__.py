"""Spark: DataFrames as Sources, executors as an Engine, and Datasets as DataFrames."""
