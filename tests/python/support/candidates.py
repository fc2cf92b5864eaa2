"""Which of a problem's candidates a test runs.

On the CPU that is all of them. On a GPU each kernel is a compilation, so tests share them out. A
kernel always comes with all its candidates, which differ only in how they split K.
"""

import re

GPU_KERNELS = 3


def _kernels(configs):
    kernels = {}
    for config in sorted(configs):
        kernels.setdefault(re.sub(r"-split\d+", "", config), []).append(config)
    return list(kernels.values())


def draw(configs, device, seed, kernels=GPU_KERNELS):
    """Consecutive seeds take the families in turn, and each family's kernels in turn."""
    if device == "cpu":
        return configs
    by_family = {}
    for kernel in _kernels(configs):
        by_family.setdefault(kernel[0].partition(":")[0], []).append(kernel)
    families = list(by_family.values())
    drawn = []
    for turn in range(seed * kernels, (seed + 1) * kernels):
        lap, place = divmod(turn, len(families))
        drawn += families[place][lap % len(families[place])]
    return list(dict.fromkeys(drawn))


def share(configs, shard, shards):
    """Together the shards have every candidate, and none is empty."""
    kernels = _kernels(configs)
    return [config for kernel in kernels[shard % len(kernels) :: shards] for config in kernel]
