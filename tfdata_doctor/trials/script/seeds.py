"""Let two runs of a script draw the same numbers, so that their data can be compared.

`tf.random.set_seed` would do so too, but every map would then look seeded to the rules.
"""

import pickle
import random
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tfdata_doctor.replacements import Replacements


class Seeds:
    def __init__(self, patches: Replacements) -> None:
        self._patches, self._generators = patches, list[np.random.Generator]()
        self.start_anew()
        patches.replace(np.random, "default_rng", self._seeding)
        patches.when_imported("tensorflow", self._seed_tensorflow)

    def start_anew(self) -> None:
        random.seed(0)
        np.random.seed(0)
        self._count = 0

    def state(self) -> bytes:
        own = [generator.bit_generator.state for generator in self._generators]
        return pickle.dumps([random.getstate(), np.random.get_state(), own, self._count])

    def _next(self) -> int:
        self._count += 1
        return self._count

    def _seeding(self, original: Any) -> Any:
        def default_rng(seed: Any = None) -> Any:
            self._generators.append(original(self._next() if seed is None else seed))
            return self._generators[-1]

        return default_rng

    def _seed_tensorflow(self, tf: ModuleType) -> None:
        from tensorflow.python.framework import random_seed
        from tensorflow.python.ops import gen_dataset_ops, random_ops

        def get_seed(own: Any) -> Any:
            seeds = random_seed.get_seed(own)
            return (1, self._next()) if seeds[0] is None and tf.executing_eagerly() else seeds

        def seeding(original: Any) -> Any:
            def shuffle(*args: Any, seed: Any, seed2: Any, **kwargs: Any) -> Any:
                is_unseeded = tf.get_static_value(seed) == 0 and tf.get_static_value(seed2) == 0
                return original(*args, seed=1 if is_unseeded else seed, seed2=seed2, **kwargs)

            return shuffle

        self._patches.replace(random_ops, "random_seed", lambda _: SimpleNamespace(get_seed=get_seed))
        self._patches.replace(gen_dataset_ops, "shuffle_dataset_v3", seeding)
        self._patches.replace(tf.raw_ops, "ShuffleDatasetV3", seeding)
