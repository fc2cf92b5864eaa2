"""Where the time of a model's call goes."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch.autograd import DeviceType  # type: ignore[attr-defined]
from torch.profiler import ProfilerActivity, profile

from sateen.bench._contest import Run

_CALLS = 3
_SHOWN = 16
_NAME_WIDTH = 130


def top_kernels(title: str, run: Run, device: str) -> str:
    """The longest kernels on a GPU, whose times may overlap; on the CPU, PyTorch's operators."""
    on_gpu = device == "cuda"
    activity = ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU
    with profile(activities=[activity], acc_events=True) as trace:
        for _ in range(_CALLS):
            run(0)
        if on_gpu:
            torch.cuda.synchronize()

    times: dict[str, list[float]] = defaultdict(list)
    for event in trace.events():
        if not on_gpu:
            times[event.name].append(event.self_cpu_time_total)
        elif event.device_type == DeviceType.CUDA:
            times[event.name].append(event.time_range.elapsed_us())

    def row(name: str, each: list[float]) -> str:
        return f"    {sum(each) / _CALLS:9.1f} us {len(each) / _CALLS:5.0f}x  {name[:_NAME_WIDTH]}"

    ranked = sorted(times.items(), key=lambda item: -sum(item[1]))
    everything = [time for each in times.values() for time in each]
    rows = (row(*item) for item in [("all", everything), *ranked[:_SHOWN]])
    return "\n".join((f"  {title}", *rows))
