"""The processes of one run: several under `torchrun`, otherwise just this one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """This is one process's place among them all. The leader alone reads and writes the run's folder."""

    device: torch.device
    rank: int = 0
    count: int = 1
    grouped: bool = False

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def rows(self, batch: int) -> range:
        """Return the rows of each batch that this process trains on."""
        if batch % self.count:
            raise ValueError(f"batch ({batch}) must be a multiple of the {self.count} processes")
        share = batch // self.count
        return range(self.rank * share, (self.rank + 1) * share)

    def from_leader(self, value: T | None) -> T:
        """Return the leader's value, on every process."""
        box = [value]
        if self.grouped:
            distributed.broadcast_object_list(box)
        assert box[0] is not None
        return box[0]

    def mean(self, value: Tensor) -> float:
        if self.grouped:
            distributed.all_reduce(value)
        return value.item() / self.count

    def synchronised(self, module: nn.Module) -> nn.Module:
        """Return the module, with its gradients averaged over the processes."""
        return nn.parallel.DistributedDataParallel(module) if self.grouped else module


def available_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise RuntimeError(f"torch sees {torch.cuda.device_count()} CUDA devices")
    except RuntimeError as error:
        raise ValueError(f"cannot use device {str(name)!r}: {error}") from error
    return device


@contextlib.contextmanager
def join_processes(device: torch.device) -> Iterator[Processes]:
    """Use the caller's process group, or start the one that `torchrun` describes, or run alone."""
    with contextlib.ExitStack() as stack:
        launched = distributed.is_torchelastic_launched()
        if device.type == "cuda":
            if launched and device.index is None:
                device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            stack.enter_context(torch.cuda.device(device))
        if launched and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
        if distributed.is_initialized():
            yield Processes(device, distributed.get_rank(), distributed.get_world_size(), True)
        else:
            yield Processes(device)
