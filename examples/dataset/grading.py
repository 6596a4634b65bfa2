"""A grader and a tool for `questions.csv`.

envrig play dataset:examples/dataset/questions.csv --option id=id \\
  --option grader=examples/dataset/grading.py:grade
"""

from typing import Any

from envrig_server import tool

STOCK = {"lamp": 7, "chair": 12, "rug": 3}


@tool
def count_stock(row: dict[str, Any], item: str) -> str:
    """Count an item, such as a lamp."""
    return f"{STOCK.get(item.lower().removesuffix('s'), 0)} in stock."


def grade(row: dict[str, Any], answer: str) -> bool:
    return bool(answer.strip().replace(",", "") == row["answer"])
