"""The hidden draft of a save that was killed does not stay for ever."""

import os
import subprocess
import sys
import time

import pytest

from corefit.io.drafts import IDLE_SECONDS
from corefit.io.paths import written_whole
from corefit.models.writing import folder_written_whole

KILLED = """
import os, pathlib, signal, sys
from corefit.io.drafts import draft_beside
with draft_beside(pathlib.Path(sys.argv[1]), getattr(pathlib.Path, sys.argv[2])) as draft:
    (draft / "part" if draft.is_dir() else draft).write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def killed(target, create="touch"):
    before = set(target.parent.iterdir())
    subprocess.run([sys.executable, "-c", KILLED, str(target), create], check=False)
    (draft,) = set(target.parent.iterdir()) - before
    return draft


def save(target):
    with written_whole(target) as draft:
        draft.write_text("whole")


def age(path):
    os.utime(path, (time.time() - 2 * IDLE_SECONDS,) * 2)


@pytest.mark.parametrize(("create", "written"), [("touch", written_whole), ("mkdir", folder_written_whole)])
def test_the_next_save_removes_it(tmp_path, create, written):
    killed(tmp_path / "out", create)
    with written(tmp_path / "out"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_save_under_another_name_removes_it_once_it_is_old(tmp_path):
    draft, foreign = killed(tmp_path / "monday.json"), tmp_path / ".monday.json.0123abcd.partial"
    foreign.write_text("another program's")
    save(tmp_path / "tuesday.json")
    assert draft.exists()
    age(draft), age(foreign)
    save(tmp_path / "wednesday.json")
    assert not draft.exists() and foreign.exists()


def test_a_draft_that_is_being_written_stays(tmp_path):
    with written_whole(tmp_path / "model.json") as slow:
        slow.write_text("slow")
        age(slow)
        save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == "slow"
