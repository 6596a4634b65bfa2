"""Finds OfficeQA's questions and documents, as its download lays them out."""

from dataclasses import dataclass
from pathlib import Path

from envrig import SetupError
from envrig_adapters.shared.rows import csv_rows
from envrig_common.file_names import glob_any_case

FIX = "download them from its owners, and pass --data with that folder"
_FILES = ("officeqa_full.csv", "officeqa.csv", "officeqa_pro.csv")
_CORPUS = "treasury_bulletins_parsed/transformed"
_COLUMNS = ("uid", "question", "answer")


@dataclass(frozen=True)
class Question:
    """One row of OfficeQA's CSV."""

    uid: str
    text: str
    answer: str


def find_questions(data: Path | None) -> Path | None:
    """`data` is the CSV itself, or the folder that holds it."""
    if data is None:
        return None
    data = data.expanduser()
    within = (file for name in _FILES for file in glob_any_case(data, name))
    return next(filter(Path.is_file, [data, *within]), None)


def find_corpus(data: Path | None, corpus: Path | None) -> Path | None:
    questions = find_questions(data)
    folder = corpus.expanduser() if corpus else questions and questions.parent / _CORPUS
    return folder.resolve() if folder and glob_any_case(folder, "*.txt") else None


def read_questions(file: Path) -> list[Question]:
    questions: dict[str, Question] = {}
    for place, cells in csv_rows(file, _COLUMNS):
        if empty := [column for column in _COLUMNS if not cells[column]]:
            raise SetupError(f"{file}, {place}: it has no {empty[0]}")
        if cells["uid"] in questions:
            raise SetupError(f"{file}, {place}: the uid {cells['uid']} comes twice")
        questions[cells["uid"]] = Question(*(cells[column] for column in _COLUMNS))
    return list(questions.values())
