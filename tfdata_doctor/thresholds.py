"""Limits that several parts of the product must agree on."""

SMALLEST_GAIN = 1.06  # Two runs of one job differ by about 5%, so a smaller speed-up cannot be seen.
CLEARLY_LONGER = 1.25  # times the time that the best advice would leave
MAIN_SUSPECT = 0.3  # of the wait: at most three stages can hold this much
FIRM_STEPS = 10  # With fewer, buffers that were filled before the capture can hide a slow stage.
NO_GAIN = 1.03  # A predicted speed-up below this is not worth a line of a report.
SETTLING_S = 0.25  # Buffers fill while the collector holds the loop up, and serve its steps for this long.
FEWEST_TENSORS = 500  # per step, for gathering rows to pay
USABLE_MEMORY = 0.7  # of what is free: the model and the buffers grow too
WORTH_SAVING_BYTES = 100e6
FULL_CORES = 0.85  # of them
SLOW_START_S = 0.5  # A pass that waits longer for its first element does more than set up its iterator.
