"""The OfficeQA environment."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig_adapters.officeqa import builtin_grader, questions
from envrig_adapters.officeqa.corpus import Corpus
from envrig_adapters.officeqa.questions import Question
from envrig_adapters.sandbox import CommandLimits, PythonSandboxes, Runtime, Sandbox, runtime_need
from envrig_adapters.shared.errors import outcome_of
from envrig_adapters.shared.graders import GraderFunction, load_grader
from envrig_adapters.shared.needs import Need, program, require
from envrig_adapters.shared.splits import TEST_PERCENT, Percent, split_of, without_overlap, wording
from envrig_common.file_names import glob_any_case
from envrig_server import Environment, tool

Short = Annotated[str, Field(max_length=500)]
Line = Annotated[int, Field(ge=1, le=10**9)]


class OfficeQA(Environment):
    """Answer a question from the U.S. Treasury Bulletins, which are long text documents.

    Find the figures that you need, check their units and dates, and calculate with Python. Give
    the answer alone, in one line, in the unit and to the precision that the question asks for.
    """

    replay = "outcome"
    answer_tool = "answer"
    max_episodes = 256

    _file: ClassVar[Path]
    _corpus: ClassVar[Corpus]
    _sandboxes: ClassVar[PythonSandboxes]
    _grader: ClassVar[GraderFunction]

    def __init__(
        self,
        max_steps: PositiveInt = 50,
        tolerance: Annotated[float, Field(ge=0, le=1)] = 0.0,
        test_percent: Percent = TEST_PERCENT,
    ) -> None:
        """Takes the options of an episode.

        Args:
            max_steps: The step limit of an episode.
            tolerance: The relative error that a number in the answer may have.
            test_percent: The share of the tasks that is held out, chosen by a hash of the id.
        """
        self.max_steps = max_steps
        self._tolerance = tolerance
        self._test_percent = test_percent
        self._sandbox: Sandbox | None = None
        self._answer = ""

    @classmethod
    def needs(
        cls, data: Path | None = None, corpus: Path | None = None, runtime: Runtime = "bubblewrap"
    ) -> list[Need]:
        has_corpus = bool(questions.find_corpus(data, corpus))
        return [
            runtime_need(runtime),
            program("rg", "ripgrep"),
            Need("its questions", bool(questions.find_questions(data)), questions.FIX),
            Need("its documents", has_corpus, f"{questions.FIX}, or --option corpus=DIR"),
        ]

    @classmethod
    def setup(
        cls,
        data: Path | None = None,
        corpus: Path | None = None,
        grader: Path | None = None,
        runtime: Runtime = "bubblewrap",
        image: str | None = None,
        seconds: PositiveFloat = CommandLimits.seconds,
        memory_mib: PositiveInt = CommandLimits.memory_mib,
    ) -> None:
        """Takes the options that all episodes share.

        Args:
            data: The CSV of questions, or the folder with `officeqa_full.csv`, `officeqa.csv` or
                `officeqa_pro.csv`. It needs the columns `uid`, `question` and `answer`. If you edit
                it in a spreadsheet, import it as text, or answers that look like dates or
                percentages may be rewritten.
            corpus: The folder of documents. By default it is
                `treasury_bulletins_parsed/transformed`, beside the CSV.
            grader: Your copy of the official `reward.py`, whose `score_answer` then decides. By
                default envrig's version of it does.
            runtime: What runs the agent's sandbox.
            image: The sandbox's image, for Docker or Podman.
            seconds: The time limit of each of the agent's commands.
            memory_mib: The memory limit of each of the agent's commands.
        """
        require(cls.needs(data, corpus, runtime))
        file, corpus = questions.find_questions(data), questions.find_corpus(data, corpus)
        assert file is not None
        assert corpus is not None
        if file.resolve().is_relative_to(corpus):
            raise SetupError(f"move {file} out of {corpus}, where agents could read the answers")
        if seconds > cls.timeout / 2:
            raise SetupError(f"the option seconds is at most {cls.timeout / 2:g}")
        cls._file, cls._corpus = file, Corpus(corpus)
        cls._grader = load_grader(grader, "score_answer", 3) if grader else builtin_grader.GRADER
        answers = [file, *glob_any_case(file.parent, "officeqa*.csv")]
        limits, mounts = CommandLimits(seconds, memory_mib), {"/corpus": corpus}
        cls._sandboxes = PythonSandboxes(runtime, image, limits, mounts, answers)
        cls._sandboxes.check()

    def tasks(self) -> list[Task]:
        listed = questions.read_questions(self._file)
        tasks = [Task(q.uid, split_of(q.uid, self._test_percent), q) for q in listed]
        return without_overlap(tasks, lambda task: wording(task.data.text))

    def reset(self, task: Task, seed: int) -> str:
        question: Question = task.data
        self._truth = question.answer
        return question.text

    @tool(name="list", read_only=True)
    def list_documents(self, name: Short = "") -> Outcome:
        """List the documents whose name holds `name`, in which * stands for anything."""
        return outcome_of(self._corpus.listing, name)

    @tool(read_only=True)
    def search(self, pattern: Short, name: Short = "") -> Outcome:
        """Find lines by a regular expression, in any case. `name` picks documents, as in `list`."""
        return outcome_of(self._corpus.search, pattern, name)

    @tool(read_only=True)
    def read(self, name: Short, start: Line = 1, lines: Line = 100) -> Outcome:
        """Read lines of a document."""
        return outcome_of(self._corpus.read, name, start, lines)

    @tool
    def python(self, code: str) -> str:
        """Run a Python program, and get what it prints. The documents are in /corpus."""
        self._sandbox = self._sandbox or self._sandboxes.open()
        return self._sandbox.python(code).text

    @tool
    def answer(self, text: Annotated[str, Field(max_length=20_000)]) -> Outcome:
        """Give the final answer."""
        self._answer = text
        return Outcome("Answered.", terminated=True)

    def verify(self) -> Verdict:
        details = self._grader.details | {"tolerance": self._tolerance}
        # Some versions of the official script raise for an empty answer.
        if not self._answer.strip():
            return Verdict(False, details=details)
        score = self._grader.function(self._truth, self._answer, self._tolerance)
        return Verdict(score == 1, score, details)

    def apply_reference(self) -> None:
        self._answer = self._truth

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
