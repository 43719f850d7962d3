"""Edits that set an argument or an option."""

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import moves, threads
from tfdata_doctor.fixes.patching.call import Call
from tfdata_doctor.fixes.patching.patch import Patch
from tfdata_doctor.fixes.patching.source import Withheld
from tfdata_doctor.pipeline.stage import Role, Stage

USUAL_QUEUE = 10  # Keras loads no more batches than this ahead.
_THREAD_SAFE = "its Python code can run early and on other threads, so it reuses no array"
# What a library calls the setting of a stage inside it.
_READERS = {"make_csv_dataset": "num_parallel_reads", "make_batched_features_dataset": "reader_num_threads"}
_SHUFFLES = dict.fromkeys(_READERS, "shuffle_buffer_size")


def add_prefetch(fix: threads.AddPrefetch, patch: Patch) -> None:
    site = patch.program.result(patch.call(fix.after.sites[-1] if fix.after.sites else None).site)
    _note_reading_ahead(patch, site)
    patch.append(site, [f"prefetch({patch.call(site).autotune})"])


def parallelize(fix: threads.Parallelize, patch: Patch) -> None:
    call = patch.own_call(fix.stage.site("map" if fix.stage.role is Role.MAP else "batch"))
    _note_threads(patch, call, fix.stage)
    call.set(num_parallel_calls=call.autotune if fix.autotune else fix.width)
    if fix.unbounded:
        call.set(use_unbounded_threadpool=True)
    else:
        _grow_pool(patch, fix.stage, fix.thread_pool)


def parallelize_filter(fix: threads.ParallelizeFilter, patch: Patch) -> None:
    _note_reading_ahead(patch, patch.own_call(fix.stage.site("filter")).site)
    _set_option(patch, fix.stage, "experimental_optimization.filter_parallelization", True)


def read_at_once(fix: threads.ReadAtOnce, patch: Patch) -> None:
    call = patch.call(fix.loop.site() or fix.source.site())
    if "reorder" in fix.needs:
        patch.check_reorder(call)
    if call.site.library in _READERS:
        call.set(**{_READERS[call.name]: fix.width})
        return
    _note_threads(patch, patch.own_call(call.site), fix.loop)
    if fix.loop.opens_files:
        call.set(num_parallel_reads=fix.width)
    else:
        call.set(cycle_length=fix.cycle_length, num_parallel_calls=fix.width)
        call.rename("interleave")
    _grow_pool(patch, fix.loop, fix.thread_pool)


def unorder(fix: threads.Unorder, patch: Patch) -> None:
    call = patch.own_call(fix.stage.site("map", "interleave"))
    patch.check_reorder(call)
    if call.given("num_parallel_calls") is None:  # TensorFlow made it parallel, and would ignore the next.
        call.set(num_parallel_calls=call.autotune)
    call.set(deterministic=False)


def one_thread_per_op(fix: threads.OneThreadPerOp, patch: Patch) -> None:
    _set_option(patch, fix.root, "threading.max_intra_op_parallelism", 1, at_end=True)


def add_workers(fix: threads.AddWorkers, patch: Patch) -> None:
    call = patch.call(fix.site)
    if not call.site.arguments.get("takes_workers"):
        raise Withheld("its __init__ does not pass `workers` on to PyDataset's")
    call.set(workers=fix.workers)
    if fix.workers > USUAL_QUEUE:
        call.set(max_queue_size=fix.workers)


def shrink_shuffle(fix: moves.ShrinkShuffle, patch: Patch) -> None:
    call = patch.call(fix.stage.site("shuffle"))
    patch.check_reorder(call)
    if call.name in _SHUFFLES:
        call.set(**{_SHUFFLES[call.name]: fix.size})
    else:
        patch.own_call(call.site).set(buffer_size=fix.size)


def _note_threads(patch: Patch, call: Call, stage: Stage) -> None:
    site = call.site
    if site.arguments.get("synchronous"):
        raise Withheld("it is written with synchronous=True")
    if "python" in site.effects and (stage.parallelism or 1) == 1:
        patch.differs("python-threads", _THREAD_SAFE)
    if {"updates_variable", "updates_resource"} & set(site.effects) and not site.random:
        raise Withheld("its function updates state, so calls in another order would give other values")
    if {"seeded", "updates_variable"} & set(site.effects):
        patch.differs("reorder", "its seeded random draws need not be the same in each run")
    if not stage.asynchronous:
        _note_reading_ahead(patch, site)


def _note_reading_ahead(patch: Patch, last: CallSite) -> None:
    effects = {effect for site in patch.program.upstream(last) for effect in site.effects}
    if "python" in effects:
        patch.differs("python-threads", _THREAD_SAFE)
    if "reads_variable" in effects and not any(site.random for site in patch.program.upstream(last)):
        patch.differs("python-threads", "the variable that it reads may be a few steps old")


def _grow_pool(patch: Patch, stage: Stage, threads: int) -> None:
    if threads:
        _set_option(patch, stage, "threading.private_threadpool_size", threads, at_end=True)


def _set_option(patch: Patch, stage: Stage, name: str, value: object, *, at_end: bool = False) -> None:
    """Options count only on the outer pipeline, and the last setting wins."""
    option = name.rpartition(".")[2]
    if own := {(site.file, site.line): site for site in patch.program.context.sites if site.api == option}:
        if len(own) > 1:
            raise Withheld(f"{option} is set on several lines")
        patch.assign(own.popitem()[1], value)
        return
    outer = [one for one in (stage, *stage.above()) if one.sites and not one.per_file]
    outer = outer or [one for one in stage.walk() if one.sites][:1]
    sites = [one.sites[-1] for one in (outer[::-1] if at_end else outer)]
    site = patch.program.result(patch.call(next(iter(sites), None)).site)
    call = patch.call(site)
    if call.options is None:
        call.options = call.draft.new_name("options")
        call.draft.insert_before(call.node, f"{call.options} = {call.tf}.data.Options()")
        patch.append(site, [f"with_options({call.options})"])
    call.draft.insert_before(call.node, f"{call.options}.{name} = {value}", key=(call.options, name))
