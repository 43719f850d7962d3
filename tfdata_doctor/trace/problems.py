"""Why a trace file cannot be used. Each message continues the sentence "FILE: …"."""

from tfdata_doctor.errors import TfdataDoctorError


class UnusableTraceError(TfdataDoctorError):
    """A file that gives no diagnosis. Other files may."""


def damaged(detail: str) -> UnusableTraceError:
    return UnusableTraceError(
        f"the file is damaged ({detail}). Copy it again in binary mode, or capture again."
    )


def cut_short() -> UnusableTraceError:
    return UnusableTraceError(
        "the file is damaged: it ends early, so it was cut short or is still being written. "
        "Wait for the profiler or the copy to finish, or capture again."
    )


def over_limit(what: str) -> UnusableTraceError:
    return UnusableTraceError(
        f"it has {what}, which is past the limit and more than TensorFlow writes. "
        "Check that it is a TensorFlow profile, or capture fewer steps."
    )


def from_pytorch() -> UnusableTraceError:
    return UnusableTraceError(
        "this is a PyTorch trace, with no tf.data events. Open it in Perfetto or Holistic Trace Analysis; "
        "tfdata-doctor reads profiles of jobs that use tf.data."
    )
