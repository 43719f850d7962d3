"""Cores in use during the capture."""

from markupsafe import Markup

from tfdata_doctor import units
from tfdata_doctor.report.figures.plot import Plot, ticks, time_label
from tfdata_doctor.result import Pipeline

HEIGHT_PX = 130


def cpu_svg(pipeline: Pipeline) -> Markup:
    edges = [0, *(sample.time_s * 1000 for sample in pipeline.cpu)]
    process = [sample.process_cores for sample in pipeline.cpu]
    host = [sample.host_cores for sample in pipeline.cpu]
    end, top = max(*edges, 1), 1.1 * max(*process, *host, pipeline.cores or 1)
    plot = Plot(HEIGHT_PX, x=(0, end), y=(0, top))
    plot.y_axis({cores: f"{cores:g}" for cores in ticks(top, 4, integer=True)})
    plot.stairs("process", process, edges, fill=True)
    plot.stairs("process-edge", process, edges, fill=False)
    plot.stairs("host", host, edges, fill=False)
    if pipeline.cores:
        plot.lines("limit", [[(0, pipeline.cores), (end, pipeline.cores)]])
        plot.label("over last", end, pipeline.cores, f"{units.plural(pipeline.cores, 'core')} available")
    plot.x_axis({ms: time_label(ms, end) for ms in ticks(end, 6)})
    return plot.svg("chart", f"Cores that this process used: at most {units.number(max(process))}")
