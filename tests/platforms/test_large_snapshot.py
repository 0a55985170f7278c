import sys

import pytest
from tests.platforms.harness import ROOT, run_command

pytestmark = pytest.mark.platform


def test_five_million_scores_are_written_and_read_back(tmp_path):
    command = [sys.executable, ROOT / "tests/platforms/large_snapshot.py", tmp_path / "out"]
    assert "previous rank: 5000000" in run_command(command, tmp_path, JAVA_TOOL_OPTIONS="")
