"""Small training scripts, made from a seed: a random pipeline, written in one of the ways that people write.

Each value is a whole number that identifies its row. A random map adds less than a half to it.
"""

import random
from typing import NamedTuple

# For each kind of element: the arrays, a function's parameters, its value, its result, and a row's spec.
ELEMENTS = {
    "single": ("ROWS", "x", "x", "{}", "SPEC"),
    "pair": ("(ROWS, ROWS + 1000)", "x, y", "x", "({}, y)", "(SPEC, SPEC)"),
    "dict": (
        "{'x': ROWS, 'y': ROWS + 1000}",
        "row",
        "row['x']",
        "{{'x': {}, 'y': row['y']}}",
        "{'x': SPEC, 'y': SPEC}",
    ),
}
MAPS = {
    "add": "X + OFFSET",
    "ranked": "X + TF.cast(TF.rank(X), X.dtype)",  # It runs on a batch, and gives other values there.
    "noisy": "TF.floor(X) + TF.random.uniform(TF.shape(X), 0, 0.5, X.dtype)",
    "python": "TF.ensure_shape(TF.numpy_function(np.copy, [X], X.dtype), X.shape)",
    "python_noisy": "TF.ensure_shape(TF.numpy_function(noisy, [X], X.dtype), X.shape)",
    "failing": "X + TF.cast(0 * (1 // TF.cast(TF.floor(X) % 7, TF.int32)), X.dtype)",
}
# Runs of stages that some fix is about, with that fix. A pipeline is one of them, among other stages.
MOTIFS = {
    "add batch": "Vectorize",
    "add shuffle batch": "Vectorize",
    "noisy repeat batch": "Vectorize",
    "add filter": "Parallelize",
    "add shard": "DropFirst",
    "add batch skip": "StallFirst",
    "add batch shuffle": "StallFirst",
    "shuffle add batch": "AddCache",
    "add noisy shuffle": "StallFirst",
    "repeat add": "AddCache",
    "add cache take": "CompleteCache",
    "batch add unbatch batch": "DropUnbatch",
    "add window": "Parallelize",
    "shuffle repeat batch": "Parallelize",
    "filter batch": "MaskBatches",
    "python batch": "AddCache",
    "add skip": "StallFirst",
    "shuffle batch add": "AddCache",
    "add prefetch": "BufferFirst",
    "prefetch ranked batch": "AddCache",
    "python_noisy batch": "Parallelize",
    "failing ignore_errors batch": "AddCache",
    "shuffle failing skip ignore_errors": "Parallelize",
}
OTHERS = ("add", "ranked", "noisy", "shuffle", "split", "skip", "take", "shard", "repeat", "prefetch")
STYLES = ("line", "chain", "backslashes", "statements", "names", "helper", "shared", "module")


class Written(NamedTuple):
    files: dict[str, str]  # train.py leaves its datasets in `train` and `validation`
    stages: list[str]
    promised: str | None  # the fix that it must get, since nothing in it is in the way
    is_shared: bool  # One helper builds both.


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.style = STYLES[seed % len(STYLES)]
        self.motif, fix = list(MOTIFS.items())[seed % len(MOTIFS)]
        self.is_plain = seed < len(MOTIFS)
        if self.is_plain and self.style == "shared":
            self.style = "helper"
        self.promised = fix if self.is_plain else None
        self.source = self.random.choice(["slices"] * 3 + ["generator", "files", "interleave"])
        element = self.random.choice(list(ELEMENTS)) if self.source in ("slices", "generator") else "single"
        self.arrays, self.parameters, self.value, self.result, self.spec = ELEMENTS[element]
        self.definitions = []

    def script(self):
        choose = self.random
        stages = choose.sample(OTHERS, choose.choice([0, 0, 1])) + self.motif.split()
        stages += choose.sample(OTHERS, choose.choice([0, 1, 2]))
        stages = self.motif.split() if self.is_plain else stages
        start, *calls = self.start() + [call for stage in stages for call in self.calls(stage)]
        files = self.laid_out(start, calls)
        tf, newline = choose.choice(["tf", "tf", "tensorflow", "flow"]), choose.choice(["\n", "\n", "\r\n"])
        head = f"import os\nimport numpy as np\nimport tensorflow{f' as {tf}' * (tf != 'tensorflow')}\n\n"
        head += (
            "ROWS = np.arange(60.0)\nSPEC = TF.TensorSpec([], TF.float64)\n"
            "OFFSET, SIZE = 100, int(os.environ['SIZE'])  # größe\n"
            "def noisy(x): return np.floor(x) + np.random.uniform(0, 0.5, np.shape(x))\n"
        )
        head += "".join(self.definitions) + "\n"
        written = {
            name: (head + text).replace("TF.", f"{tf}.").replace("\n", newline)
            for name, text in files.items()
        }
        return Written(written, stages, self.promised, self.style == "shared")

    def start(self):
        if self.source == "slices":
            return [f"TF.data.Dataset.from_tensor_slices({self.arrays})"]
        if self.source == "generator":
            row = self.arrays.replace("ROWS", "row")
            self.definitions.append(f"\ndef rows():\n    for row in ROWS:\n        yield {row}\n")
            return [f"TF.data.Dataset.from_generator(rows, output_signature={self.spec})"]
        number = "map(lambda line: TF.strings.to_number(line, TF.float64))"
        if self.source == "files":
            return ["TF.data.TextLineDataset(['0.txt', '1.txt', '2.txt'])", number]
        reader = self.call(
            "interleave", map_func="lambda path: TF.data.TextLineDataset(path)", cycle_length=2
        )
        return ["TF.data.Dataset.from_tensor_slices(['0.txt', '1.txt', '2.txt'])", reader, number]

    def calls(self, stage):
        choose = self.random
        if stage in MAPS:
            function = self.function(self.result.format(MAPS[stage].replace("X", self.value)))
            calls = {"num_parallel_calls": 2} if "noisy" not in stage and choose.random() < 0.3 else {}
            return [self.call("map", map_func=function, **calls)]
        if stage == "filter":
            tested = "y" if self.parameters == "x, y" else self.value
            return [self.call("filter", predicate=self.function(f"TF.floor({tested}) % 3 != 0"))]
        if stage == "batch":
            whole = {"drop_remainder": True} if choose.random() < 0.4 else {}
            return [self.call("batch", batch_size=choose.choice(["SIZE", "SIZE + 3", "5"]), **whole)]
        if stage == "window":
            windows = {"x, y": "(x, y)"}.get(self.parameters, self.parameters)
            joined = "x.batch(2)" if windows == "x" else f"TF.data.Dataset.zip({windows}).batch(2)"
            window = self.call("window", size=2, shift=5, stride=1, drop_remainder=True)
            return [window, f"flat_map(lambda {self.parameters}: {joined})"]
        arguments = {
            "shuffle": {"buffer_size": choose.choice([20, "SIZE + 5"]), "seed": 1},
            "split": {"buffer_size": 20, "seed": 2, "reshuffle_each_iteration": False},
            "skip": {"count": choose.choice([2, "SIZE - 1"])},
            "take": {"count": 9},
            "shard": {"num_shards": 2, "index": 1},
            "repeat": {"count": 2},
            "prefetch": {"buffer_size": 2},
        }
        return [self.call("shuffle" if stage == "split" else stage, **arguments.get(stage, {}))]

    def function(self, body):
        name = f"step_{len(self.definitions)}"
        if self.random.random() < 0.4:
            return f"lambda {self.parameters}: {body}"
        self.definitions.append(f"\ndef {name}({self.parameters}):\n    return {body}\n")
        return name

    def call(self, name, **arguments):
        """By position, by keyword, or from a dictionary."""
        by_position = self.random.choice([1, 1, len(arguments), 0])
        parts = [str(value) for value in list(arguments.values())[:by_position]]
        rest = list(arguments.items())[by_position:]
        if rest and by_position and self.random.random() < 0.3:
            parts.append("**{" + ", ".join(f"{key!r}: {value}" for key, value in rest) + "}")
        else:
            parts += [f"{key}={value}" for key, value in rest]
        return f"{name}({', '.join(parts)})"

    def laid_out(self, start, calls):
        written = [f"ds.{call}" for call in calls]
        if not self.is_plain:
            place = self.random.randrange(len(calls))
            written[place] = "TF.data.Dataset." + calls[place].replace("(", "(ds, ", 1)
        lines = [f"ds = {call}" for call in written]
        for place, call in enumerate(calls) if self.style == "shared" else ():
            if call.startswith(("shuffle", "repeat")):
                forms = ["ds = {}", "if training:\n    ds = {}", "ds = {} if training else ds"]
                lines[place] = self.random.choice(forms).format(written[place])
        statements = "".join(f"{line}  # note {n}\n" for n, line in enumerate(lines))
        helper = "\ndef prepare(ds, training=True):\n" + "".join(
            f"    {line}\n" for line in statements.splitlines()
        )
        helper += "    return ds\n\n\n"
        use = f"train = prepare({start})\n"
        if self.style == "module":
            return {"inputs.py": helper, "train.py": f"from inputs import prepare\n\n{use}"}
        text = {
            "line": f"train = {'.'.join([start, *calls])}  # note 0\n",
            "chain": f"train = (\n    {start}\n"
            + "".join(f"    .{call}{f'  # note {n}' * (n % 2)}\n" for n, call in enumerate(calls))
            + ")\n",
            "backslashes": "train = " + " \\\n    .".join([start, *calls]) + "\n",
            "statements": f"ds = {start}\n{statements}train = ds\n",
            "names": f"part0 = {start}\n"
            + "".join(f"part{n + 1} = part{n}.{call}\n" for n, call in enumerate(calls))
            + f"train = part{len(calls)}\n"
            + f"validation = part{self.random.randrange(len(calls))}.prefetch(1)\n"
            * (self.random.random() < 0.5 and not self.is_plain),
            "helper": helper + use,
            "shared": helper + use + f"validation = prepare({start}, training=False)\n",
        }
        return {"train.py": text[self.style]}
