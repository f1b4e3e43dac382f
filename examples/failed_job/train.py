"""A job that hangs, because one rank skips a step's all-reduce.

The dumps and the log beside this file come from PyTorch 2.13, with their paths shortened:

    torchrun --nproc-per-node 4 train.py 2> stderr.log
"""

import signal
import threading
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def dump_calls(rank: int) -> None:
    """NCCL dumps by itself after a timeout. Gloo has to be asked."""
    Path(f"trace_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())


def train(rank: int) -> None:
    weights = torch.zeros(256)
    for step in range(5):
        dist.broadcast(weights, src=0)
        batch = torch.ones(0 if (rank, step) == (2, 3) else 8, 256)
        if len(batch) == 0:
            continue  # The bug: the other ranks go on to the all-reduce.
        gradient = batch.mean(dim=0)
        dist.all_reduce(gradient)
        weights -= gradient


def main() -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=10))
    rank = dist.get_rank()
    # Without this, torchrun ends the other ranks before they have reported.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Timer(5, dump_calls, [rank]).start()
    train(rank)


if __name__ == "__main__":
    main()
