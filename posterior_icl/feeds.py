"""Fresh prompts for other people's training loops.

Both take their seeds from torch's global generator, as the priors of `pfns` do. So `torch.manual_seed`
repeats a run, while every epoch, loader worker and distributed process gets prompts of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from .priors import Prior, Tasks

_BLOCK_PROMPTS, _BLOCK_VALUES = 256, 2**20


def _sample(prior: Prior, count: int, n: int, queries: int, seed: tuple[int, ...]) -> Tasks:
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    return prior.sample(count, n, queries, (*seed, rank), stream="training")


def _fresh_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def _tensor(array: Any, device: Any = "cpu") -> Tensor:
    return torch.as_tensor(
        array, dtype=torch.get_default_dtype() if array.dtype.kind == "f" else None, device=device
    )


@dataclass(eq=False)
class PromptStream(IterableDataset[dict[str, Tensor]]):
    """Endless single prompts for a `DataLoader`, each a dict with the fields of `Tasks`."""

    prior: Prior
    n: int
    queries: int = 1

    def __post_init__(self) -> None:
        self.prior.sample(0, self.n, self.queries)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        count = max(1, min(_BLOCK_PROMPTS, _BLOCK_VALUES // ((self.n + self.queries) * self.prior.dim + 1)))
        while True:
            tasks = vars(_sample(self.prior, count, self.n, self.queries, (_fresh_seed(),)))
            for values in zip(*(_tensor(each) for each in tasks.values()), strict=True):
                yield dict(zip(tasks, values, strict=True))


@dataclass(frozen=True)
class GetBatch:
    """A `get_batch` for `pfns`. Its early releases want `batch_first=False`."""

    prior: Prior
    batch_first: bool = True

    def __call__(
        self,
        batch_size: int,
        seq_len: int,
        num_features: int | None = None,
        single_eval_pos: int | None = None,
        device: Any = "cpu",
        **ignored: Any,
    ) -> Any:
        from pfns.priors import Batch

        if num_features not in (None, self.prior.dim):
            raise ValueError(f"num_features must be the prior's dim, {self.prior.dim}, not {num_features}")
        tasks = _sample(self.prior, batch_size, seq_len, 0, (_fresh_seed(),))
        x, y = (_tensor(it if self.batch_first else it.swapaxes(0, 1), device) for it in (tasks.x, tasks.y))
        # Noisy targets, since a PFN learns the distribution of y.
        return Batch(x=x, y=y[..., None], target_y=y[..., None].clone())
