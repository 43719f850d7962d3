"""What the name of a TensorFlow op, or a number given to it, means in a trace or in a live dataset."""

import re

AUTOTUNE = -1
ENDLESS = -1  # as a cardinality
PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
LOADING = ("Decode", "ReadFile", "Parse", "Resize")  # A function's random part works on what these have made.
READ_SHAPES = ("Shape", "ShapeN", "Size", "Rank")
NOISE = "RandomTensor"  # our own name, for any op that draws more than one number
MAPPING_CALLS = ("map", "flat_map", "interleave")  # the calls whose functions are recorded line by line
CACHING_FUNCTION = "result_from_cache"  # It looks results up in the table of a patch, and names those ops.
_RANDOM = re.compile(
    "Random|Shuffle|Rng|TruncatedNormal|Multinomial|SampleDistorted|CandidateSampler|Stateful(Uniform|Standard)"
)


def is_random(op: str) -> bool:
    """Whether the op draws random numbers, from a state of its own or from a seed that it is given."""
    return bool(_RANDOM.search(op))
