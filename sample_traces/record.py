"""Record the sample traces again: `python -m sample_traces.record [NAME...]`, on an idle machine."""

import shutil
import sys
from pathlib import Path

from benchmarks.workspace import keep_profile, workspace

HERE = Path(__file__).parent

if __name__ == "__main__":
    with workspace() as (folder, python):
        shutil.copy(HERE / "train.py", folder)
        every_job = python("-c", "import train; print(*(job.__name__ for job in train.JOBS))").split()
        for name in sys.argv[1:] or every_job:
            python("train.py", name, name)
            keep_profile(folder / name, HERE / name)
            print("recorded", name)
