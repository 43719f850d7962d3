"""Find the time that training spends waiting for the GIL while a stage's Python function holds it."""

import numpy as np

from tfdata_doctor.pipeline.signals import Spans
from tfdata_doctor.tfdata.event_index import NONE, EventIndex, Is

# A free GIL is taken back in microseconds, or in a few hundred while several threads wake up.
# A held one takes the rest of the function's call, up to Python's switch interval of 5 ms.
CONTENDED_NS = (100_000, 1_000_000)
FEWEST_SAMPLES = 3


def returns_to_python(index: EventIndex) -> Spans:
    """The end of each call into TensorFlow, after its work is done: it only takes the GIL back there."""
    entries = index.rows(Is.PYTHON_ENTRY)
    entries = entries[index.enclosing(entries, index.rows(Is.EXECUTOR)) == NONE]
    work = index.named(lambda name: name.startswith(("EagerExecute", "EagerLocalExecute")))
    holder = index.enclosing(work, entries)
    done = np.full(len(entries), -1)
    np.maximum.at(done, holder[holder != NONE], index.events.end[work[holder != NONE]])
    return Spans(done, index.events.end[entries])[done >= 0]


def holds_gil(returns: Spans, python: Spans) -> bool | None:
    """Whether returning to Python is slow while this function runs. None if that hardly happened."""
    during = returns[python.running().at(returns.start) > 0]
    if len(during) < FEWEST_SAMPLES:
        return None
    return bool(np.median(during.durations) > np.clip(0.4 * np.median(python.durations), *CONTENDED_NS))


def stalls(returns: Spans, python: Spans, already_counted: Spans) -> Spans:
    outside = returns.without(python)
    return returns.merged().without(outside + already_counted)
