"""Measure the first reads of a PyDataset, on a backend where it does not pass through tf.data."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfdata_doctor.calls.recording import calls
from tfdata_doctor.collect.python_use import PythonMeter
from tfdata_doctor.collect.window.watched_loop import WatchedLoop

_ENOUGH_S = 1.0  # in reads
_MOST_READS = 200


class PyDatasetMeter:
    def __init__(self, loop: WatchedLoop, py_dataset: Any) -> None:
        self._loop, self._site, self._meter = loop, calls.remembered(py_dataset), PythonMeter()
        self._reads, self._seconds = 0, 0.0

    def read(self, batches: Iterator[Any]) -> Any:
        if self._seconds > _ENOUGH_S or self._reads > _MOST_READS:
            return next(batches)
        done, start = threading.Event(), time.perf_counter()
        threading.Thread(target=self._probe, args=(done,), name="tfdata-doctor-sampler", daemon=True).start()
        try:
            return self._meter.timed("", next, batches)
        finally:
            done.set()
            self._reads, self._seconds = self._reads + 1, self._seconds + time.perf_counter() - start
            reader, use = self._loop.reader, self._meter.use_of(frozenset({""}))
            self._loop.reader = replace(reader, sites=tuple(replace(one, python=use) for one in reader.sites))
            if self._site:
                self._site.note_sampled(self._meter.code.values())

    def _probe(self, done: threading.Event) -> None:
        while not done.is_set():
            if not self._meter.probe():
                done.wait(_ENOUGH_S / _MOST_READS)
