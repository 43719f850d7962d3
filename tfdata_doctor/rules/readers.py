"""What the rules about sources share: finding the loop over files."""

from itertools import pairwise

from tfdata_doctor.pipeline.stage import Role, Stage

USUAL_MOST_READERS = 16


def file_loop(source: Stage) -> Stage | None:
    """The interleave that opens one file after another: the user's if there is one, else the reader's own."""
    path = [source, *source.above()]
    loops = [up for stage, up in pairwise(path) if stage.inner and up.role is Role.INTERLEAVE]
    chosen = next((loop for loop in loops if not loop.opens_files or loop.asynchronous), None)
    return chosen or (loops[0] if loops and source.role is Role.FILE else None)
