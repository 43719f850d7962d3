"""Faults that make a job train on, or evaluate, the wrong data without an error. One file for each."""

import contextlib
from collections.abc import Collection, Iterator

from tfdata_doctor.calls.edit import edited
from tfdata_doctor.calls.safety import Permissions
from tfdata_doctor.context import Context, DataUse
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.unified import Diff
from tfdata_doctor.edits.writer import written
from tfdata_doctor.errors import Refused
from tfdata_doctor.result import DataFault
from tfdata_doctor.rules.data_faults import (
    augmented_validation,
    frozen_augmentation,
    frozen_order,
    frozen_random,
    split_leak,
    unpaired_zip,
)
from tfdata_doctor.rules.data_faults.fault import Fault
from tfdata_doctor.rules.data_faults.splits import Splits

_GRAVEST_FIRST = (
    split_leak,
    unpaired_zip,
    augmented_validation,
    frozen_random,
    frozen_augmentation,
    frozen_order,
)
FAULT_RULES = tuple(module.RULE for module in _GRAVEST_FIRST)
_UNCHECKED = Permissions(frozenset(), (), None, ())  # These patches are meant to change the data.


def data_faults(use: DataUse, ignore: Collection[str] = (), *, patches: bool = True) -> tuple[DataFault, ...]:
    splits, project = Splits(use), Project(Context(folder=use.folder, files=use.files))
    found: dict[tuple[str, str], DataFault] = {}
    for rule in (one for one in FAULT_RULES if one.id not in ignore):
        for fault in rule.check(splits):
            if (rule.id, fault.source) not in found:
                patch = next(_patches(fault, splits, project), None) if patches else None
                found[rule.id, fault.source] = DataFault(
                    rule.id, fault.source, fault.effect, fault.advice, patch
                )
    return tuple(found.values())


def _patches(fault: Fault, splits: Splits, project: Project) -> Iterator[Diff]:
    for edits in fault.mends:
        with contextlib.suppress(Refused):
            after = splits.graph
            for edit in edits:
                after = edited(after, [edit])
            yield written(project, splits.graph, after, _UNCHECKED)
