"""Step 3 of the method: is the CPU already full?"""

from tfdata_doctor import units
from tfdata_doctor.rules.rule import Case
from tfdata_doctor.thresholds import FULL_CORES


def saturation(case: Case) -> str | None:
    """The evidence that every core is busy, or None if that is not so or not known."""
    cores, model = case.pipeline.cores or case.forecast.given_cores, case.forecast.recorded
    if not cores:
        return None
    if in_use := case.pipeline.cpu_in_use:
        process, host = in_use
        if process >= FULL_CORES * cores:
            return f"The process kept {units.number(process)} of its {units.plural(cores, 'core')} busy."
        host_cpus = case.pipeline.context.host_cpus
        if (
            host_cpus
            and host >= FULL_CORES * host_cpus
            and model.cpu_ns() > 0.5 * sum(w.own_ns for w in model.work.walk())
        ):
            return (
                f"The host kept {units.number(host)} of its {host_cpus} cores busy, {units.number(process)} "
                "for this job."
            )
        return None
    busy = (case.forecast.fit.measured_cpu_ns + model.model_cpu_ns) / max(
        model.step_ns(), case.pipeline.loop.step_ns
    )
    if busy < FULL_CORES * cores:
        return None
    return (
        f"Ops ran on {units.number(min(busy, cores))} of the {units.plural(cores, 'core')} on average "
        "(inferred: a trace holds no CPU time)."
    )
