"""SpreadsheetBench: questions from Excel forums, answered by editing a workbook.

The agent edits the first test case's input. If it submits a program, that is run on each case's
input in a fresh sandbox. Otherwise its workbook answers the first case, and the others are judged
untouched. The score is the share of cases passed, and `details.failures` has the cause of each
failure. A workbook fails if it takes LibreOffice or the grader over two minutes, or past its
memory.
"""

from envrig_adapters.spreadsheetbench.environment import SpreadsheetBench

__all__ = ["SpreadsheetBench"]
