"""The user's dataset inside one that a strategy has distributed, in either of the two ways."""

from typing import Any


def original(data: Any) -> Any:
    """Anything else is returned as it is. A function makes one for each device, all by the same lines."""
    if hasattr(data, "_dataset_fn") and hasattr(data, "_datasets"):
        data = data._datasets[0]
    while hasattr(data, "_original_dataset"):  # A trial's stand-in has one too.
        data = data._original_dataset
    return data


def like(data: Any, dataset: Any) -> Any:
    """`dataset`, distributed as `data` is."""
    if hasattr(data, "_dataset_fn"):
        return data._strategy.distribute_datasets_from_function(lambda _: dataset, data._options)
    if hasattr(data, "_input_workers"):
        return data._strategy.experimental_distribute_dataset(dataset, data._options)
    return dataset
