"""What the processes of one confined command know about their confinement."""

import enum
import json
import os
from typing import NamedTuple

VARIABLE = "TFDATA_DOCTOR_CONFINEMENT"


class Mechanism(str, enum.Enum):
    """Strongest first."""

    OVERLAY = "overlay"
    BAN = "ban"
    NONE = "none"


class Terms(NamedTuple):
    mechanism: Mechanism
    scratch: str
    folders: list[str]  # of the project, the current one first
    replaced: dict[str, str]  # a real path, and the file in `scratch` to show there

    def place(self, name: str) -> str:
        return os.path.join(self.scratch, name)

    @staticmethod
    def inherited() -> "Terms":
        mechanism, *rest = json.loads(os.environ[VARIABLE])
        return Terms(Mechanism(mechanism), *rest)


def is_within(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))
