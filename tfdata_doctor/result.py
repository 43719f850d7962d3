"""The frozen result of an analysis. Every report is drawn from it, and it is the JSON format."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tfdata_doctor.records import to_json

if TYPE_CHECKING:
    import networkx
    import pandas

SCHEMA_VERSION = 1

Verdict = Literal["input_bound", "not_input_bound", "inconclusive"]
LoopName = Literal["training", "validation"]
Setting = bool | int | float | str


@dataclass(frozen=True)
class Op:
    """One op type inside a stage's function."""

    type: str
    ms_per_step: float
    share: float  # of the function's time


@dataclass(frozen=True)
class Stage:
    """One iterator, with its per-file and per-epoch instances merged."""

    id: int  # its index in `Pipeline.stages`
    parent: int | None  # the stage that reads from it
    long_name: str  # as in the trace: `Iterator::Root::Prefetch`
    kind: str  # the trace's name: `MapAndBatch`
    calls_in_code: tuple[str, ...]  # the API calls that it stands for, in the order written: map, batch
    label: str  # for people: `map + batch(8)`
    name: str | None  # the dataset's name in the trace
    added_by_tensorflow: bool
    fused: bool
    folded: bool  # plumbing that reports hide unless asked
    asynchronous: bool
    parameters: dict[str, Setting]  # as TensorFlow recorded them
    parallelism: int | None  # None: the stage has no parallel form
    autotuned: bool
    calls: int
    calls_per_step: float
    own_ms_per_step: float  # its inputs excluded; summed over its threads
    wait_ms: float  # the part of the consumer's wait that it caused, over the whole capture
    wait_share: float  # of the consumer's wait; a pipeline's shares add up to 1
    ops: tuple[Op, ...]  # costliest first
    top_op: str | None
    element_bytes: int | None
    source: str | None  # file:line
    function: str | None
    part_of: int | None = None  # inside a library's call: the one of its stages that is shown for them all
    same_as: int | None = None  # among many alike branches: the stage that reports show in its place


@dataclass(frozen=True)
class Finding:
    """One change, the measurement behind it, and what it should gain."""

    rule: str  # its id, as `tfdata-doctor explain` lists it
    stage: int | None  # the id of the stage to change
    evidence: str
    advice: str
    code: str
    catch: str
    condition: str | None  # what must hold for the gain: "if the data fits in memory"
    predicted_speedup: float | None  # for this change alone: of an epoch if there is a job, else of the loop
    speedup_range: tuple[float, float] | None
    next_limit: str | None  # what limits the loop after the change
    settings: dict[str, Setting] = field(default_factory=dict)  # the numbers in `code`; -1 is AUTOTUNE
    source: str | None = None  # file:line of the line to change
    patch: str | None = None  # a unified diff for `patch -p1`, in the folder where the script was started
    needs: tuple[str, ...] = ()  # the words of `--allow` that it takes
    at_starts: bool = False  # it shortens only the stall at an iterator's start, and not the steps after it
    last_resort: bool = False  # it takes more hardware, or a job that reads its data again


@dataclass(frozen=True)
class Plan:
    """Changes to make one after another: each is the best once those before it are made."""

    steps: tuple[Finding, ...]  # each `predicted_speedup` is over the steps before it
    predicted_speedup: float | None  # of all the steps together
    speedup_range: tuple[float, float] | None
    patch: str | None  # one diff with every step that has a patch


@dataclass(frozen=True)
class Unknown:
    """A rule that could not tell."""

    rule: str
    reason: str
    remedy: str


@dataclass(frozen=True)
class Lane:
    """When one stage did its own work, as (start, duration) in ms from the timeline's start."""

    stage: int
    spans: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Timeline:
    """A few steps around the one of interest. A span is (start, duration) in ms from the first."""

    kind: Literal["typical", "worst"]
    step: int  # counted from 0
    step_span: tuple[float, float]
    duration_ms: float
    waiting: tuple[tuple[float, float], ...]
    training: tuple[tuple[float, float], ...]
    lanes: tuple[Lane, ...]
    device: tuple[tuple[float, float], ...] = ()  # an accelerator was busy
    copies: tuple[tuple[float, float], ...] = ()  # a copy to an accelerator ran while it did nothing else


@dataclass(frozen=True)
class Series:
    """Each step's time and wait. In a long capture, each point is the mean of several steps."""

    steps_per_point: int
    step_ms: tuple[float, ...]
    wait_ms: tuple[float, ...]


@dataclass(frozen=True)
class CpuSample:
    """Cores in use over the interval that ends at `time_s`, counted from the start of the capture."""

    time_s: float
    process_cores: float
    host_cores: float


@dataclass(frozen=True)
class Pipeline:
    """The diagnosis of one input pipeline on one host."""

    run: str
    host: str
    name: str  # tells a host's pipelines apart
    verdict: Verdict
    summary: str  # the verdict in a sentence
    weak_evidence: bool  # the capture holds few steps
    background: bool  # TensorFlow reads it, as on a tf.data service worker: no training loop waits for it
    calls: int  # the consumer's
    fast_calls: int  # those that returned within the guide's 50 µs
    steps: int
    step_ms: float  # mean over the captured loop, start-up included
    wait_ms: float  # per step, start-up included
    input_wait_fraction: float  # of the captured loop, start-up included: waiting while the model did not run
    startup_ms: float  # the part of all waiting that is start-up
    steady_step_ms: float  # without start-up
    steady_wait_fraction: float  # without start-up
    cores: float | None
    cores_needed: float | None  # to keep the model fed
    ceiling_speedup: float | None  # if input were free
    bottleneck: Stage | None  # one of `stages`, if the pipeline is input-bound
    stages: tuple[Stage, ...]  # depth first, from the consumer to the sources
    findings: tuple[Finding, ...]  # best first
    unknowns: tuple[Unknown, ...]
    notes: tuple[str, ...]
    series: Series
    timelines: tuple[Timeline, ...]
    cpu: tuple[CpuSample, ...]  # empty unless the collector recorded it
    plan: Plan | None = None
    role: LoopName | None = None  # the loop of the job that reads it; unknown in a bare profile
    job_wait_fraction: float | None = None  # the share of the job's recurring time that is lost to it
    window: str | None = None  # why the job's window that these figures are from was taken
    profiled: bool = True  # False: there is no window of this loop, and its figures are the ledger's
    host_wait_fraction: float | None = None  # all waiting for data, whether the model ran meanwhile or not
    input_wait_range: tuple[float, float] | None = None  # of the lost share, if the model may run unseen
    device_busy_fraction: float | None = None  # of the loop, as the accelerators' mean; copies to them apart
    device_copy_fraction: float | None = None  # of the loop: copies to an idle accelerator
    contention_ms: float = 0.0  # per step: the most that the model loses to the input's use of its cores
    holds_gil: bool = False  # Python in the input keeps the GIL from the training loop.
    cautions: tuple[str, ...] = ()  # those of the notes that bear on what to do
    in_python: bool = False  # Another pipeline's generator or Python function reads it.

    @property
    def graph(self) -> networkx.DiGraph:
        """The stages by id, with their fields as attributes. Edges point the way the data flows."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from((stage.id, to_json(stage)) for stage in self.stages)
        graph.add_edges_from((stage.id, stage.parent) for stage in self.stages if stage.parent is not None)
        return graph


@dataclass(frozen=True)
class HostGroup:
    """Hosts of one run that have the same diagnosis."""

    run: str
    hosts: tuple[str, ...]
    pipelines: tuple[int, ...]  # those of its slowest host, as indices into `Result.pipelines`
    straggler: str | None  # the host that sets the run's pace, if it is in this group


@dataclass(frozen=True)
class Times:
    """Seconds of a job, by what they went on. Waiting counts only while the model is not running."""

    model_s: float
    wait_s: float  # training waits for data between its steps
    epoch_start_s: float  # training waits for an epoch's first element
    validation_s: float  # without its waiting
    validation_wait_s: float
    pause_s: float  # what steps took above a usual step: checkpoints, logging, recompiling

    @property
    def lost_s(self) -> float:
        return self.wait_s + self.epoch_start_s + self.validation_wait_s

    @property
    def seconds(self) -> float:
        return self.model_s + self.validation_s + self.pause_s + self.lost_s


@dataclass(frozen=True)
class Once:
    """Seconds that a job spends only once. With its recurring times, they add up to its wall clock."""

    setup_s: float  # before the first step
    compile_s: float
    warm_up_s: (
        float  # the first epoch if later ones replace it; else the first start and a cache's first fill
    )
    collector_s: float  # what the profiler added to the steps, and the time to save its windows
    closing_s: float  # after the last step, and other one-off time, such as a final test


@dataclass(frozen=True)
class Pause:
    """What steps took above a usual step, at one place in the script."""

    seconds: float  # in all
    count: int
    source: str | None = None  # file:line, the innermost line of the user's own code
    code: str = ""  # that line's text
    called_from: str | None = None  # file:line
    callback: str | None = None  # the Keras callback that was running
    recompiles: bool = False


@dataclass(frozen=True)
class Stretch:
    """An epoch with its validation, several in a long job, or a part of a job's only epoch."""

    start_s: float  # from the start of the job
    end_s: float
    epoch: int  # the first one in it, counted from 1
    epochs: int  # how many began in it
    steps: int
    times: Times  # as measured, without compiling and the collector's time
    recurs: bool  # False: it is warm-up, and no part of the verdict


@dataclass(frozen=True)
class Window:
    """A time during which the profiler was on."""

    run: str  # the folder of its profile
    label: str  # why it was taken: warm-up, training, epoch start, validation or slowdown
    start_s: float
    end_s: float
    training_steps: int = 0
    validation_steps: int = 0
    epoch_starts: int = 0
    fills_cache: bool = False  # it began in the first pass of a loop that has a cache


@dataclass(frozen=True)
class Job:
    """A whole job on one host, as timed without the profiler. Its verdict is of its recurring time."""

    run: str
    host: str
    verdict: Verdict
    summary: str  # the verdict in a sentence
    finished: bool  # False: it is still running, or was killed
    wall_s: float
    epochs: int  # how many it has begun
    steps: int  # of training, in the recurring time
    epoch_s: float | None  # the recurring time of one epoch with its validation; unknown until one has ended
    input_wait_fraction: float  # the share of the recurring time that is lost to input, validation's included
    ceiling_speedup: float | None  # of an epoch, if input were free
    recurring: Times
    once: Once
    pauses: tuple[Pause, ...]  # the recurring ones, costliest first
    periods: tuple[Stretch, ...]
    windows: tuple[Window, ...]
    notes: tuple[str, ...]
    cautions: tuple[str, ...] = ()  # those of the notes that bear on what to do


@dataclass(frozen=True)
class DataFault:
    """Something that makes the job train on, or evaluate, other data than was meant."""

    rule: str  # its id, as `tfdata-doctor explain` lists it
    source: str  # file:line
    effect: str  # what it does to the data
    advice: str
    patch: str | None = None  # a unified diff, which changes the data on purpose


@dataclass(frozen=True, repr=False)
class Result:
    """Everything that was found under one path."""

    path: str
    pipelines: tuple[Pipeline, ...]  # the one that costs the most waiting comes first
    host_groups: tuple[HostGroup, ...]
    warnings: tuple[str, ...]  # problems met in finding and reading the traces
    job: Job | None = None  # of the first pipeline's run and host; unknown in a bare profile
    patch: str | None = None  # one diff with the plans of all that host's pipelines
    data_faults: tuple[DataFault, ...] | None = None  # of that job; null if its data could not be checked

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return {"schema_version": SCHEMA_VERSION, **to_json(self)}

    def to_dataframe(self) -> pandas.DataFrame:
        """One row for each stage of each pipeline."""
        import pandas

        return pandas.DataFrame(
            {"run": pipeline.run, "host": pipeline.host, "pipeline": index}
            | to_json(stage)
            | {"bottleneck": stage == pipeline.bottleneck}
            for index, pipeline in enumerate(self.pipelines)
            for stage in pipeline.stages
        )
