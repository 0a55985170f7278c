"""Runs code under an earlier release, taken from the repository's history."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASE_COMMITS = {"0.1.0": "fb76c4e", "0.2.0": "f22847a"}


def run_in_release(version, program, argument):
    """Return the `result` that `program` computes from `argument`, in a process on `version`."""
    git, commit = ["git", "-C", ROOT], RELEASE_COMMITS[version]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"commit {commit} is not in this checkout's history")
    script = (
        "import pickle, sys\nargument = pickle.load(sys.stdin.buffer)\n"
        f"{program}\nwith open('result', 'wb') as file: pickle.dump(result, file)"
    )
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output([*git, "archive", commit, "lib"])
        subprocess.run(["tar", "-xC", directory], input=archive, check=True)
        subprocess.run(
            [sys.executable, "-c", script],
            input=pickle.dumps(argument),
            cwd=directory,
            env=os.environ | {"PYTHONPATH": f"{directory}/lib"},
            check=True,
        )
        return pickle.loads(Path(directory, "result").read_bytes())
