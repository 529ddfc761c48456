"""A row for each line, in the column `text`."""

from feedline.readers.lines import SCHEMA, line_partitions
from feedline.source.base import Planned, Source
from feedline.source.files import InputFile
from feedline.source.partition import Plan

SUFFIXES = (".txt", ".text")


def read(files: list[InputFile], encoding: str = "utf-8") -> Source:
    partitions = [each for file in files for each in line_partitions(file, encoding)]
    return Planned(Plan(SCHEMA, partitions, [["text", encoding]], files))
