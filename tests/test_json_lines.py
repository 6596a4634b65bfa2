"""JSON Lines as people save them, through each of the reader's callers."""

import json

import pytest

from envrig_adapters.shared.rows import json_or_parquet_rows
from envrig_common.json_lines import json_lines
from envrig_rigger.logs.reading import read_logs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_marks_line_endings_and_blank_lines_change_no_row(tmp_path, encoding, ending):
    # Python takes U+2028 for the end of a line, and JSON does not.
    messages = [{"role": "user", "content": "a\u2028b"}, {"role": "assistant", "content": "c"}]
    rows = [{"task_id": task, "reward": 1, "messages": messages} for task in "xy"]
    first, second = (json.dumps(row, ensure_ascii=False) for row in rows)
    file = tmp_path / "rows.jsonl"
    file.write_bytes(ending.join(["", first, " ", second, ""]).encode(encoding))

    assert list(json_lines(file)) == [(2, rows[0]), (4, rows[1])]
    assert list(json_or_parquet_rows(file, "")) == [("line 2", rows[0]), ("line 4", rows[1])]
    logs = read_logs([file])
    assert ([episode.task for episode in logs.episodes], logs.unreadable) == (["x", "y"], {})
