"""A pruned MLP divided among processes, each on a GPU of its own if there are enough.

Run it with `torchrun --standalone --nproc-per-node 2 examples/python/tensor_parallel.py`.
"""

import os

import torch
import torch.distributed as dist
from torch import nn

import sateen as st
import sateen.torch
from sateen.torch.distributed import ColumnParallelLinear, RowParallelLinear, shared_cuts


def main() -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")

    # Every rank starts from the same model and input, as if it had loaded them.
    torch.manual_seed(0)
    mlp = nn.Sequential(nn.Linear(256, 1088), nn.GELU(), nn.Linear(1088, 256)).eval()
    sateen.torch.sparsify(mlp, {"0": "64:2:8", "2": "64:2:8"})
    x = torch.randn(4, 32, 256)
    with torch.no_grad():
        expected = mlp(x) + x

    cuts = shared_cuts(mlp[0], mlp[2])
    up = ColumnParallelLinear(mlp[0], epilogue=st.gelu, cuts=cuts, device=device)
    down = RowParallelLinear(mlp[2], epilogue=lambda y, skip: y + skip, cuts=cuts, device=device)
    del mlp

    x = x.to(device)
    result = down(up(x), x)
    torch.testing.assert_close(result.cpu(), expected)
    if dist.get_rank() == 0:
        print(f"The hidden features are cut at {cuts}, and the result agrees with PyTorch's.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
