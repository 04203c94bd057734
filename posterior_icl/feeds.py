"""Fresh prompts for other people's training loops.

Both feeds take their seeds from torch's global generator, as the priors of `pfns` do. So `torch.manual_seed`
repeats a run, while every epoch, loader worker and distributed process gets prompts of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from .priors import Prior, Tasks

__all__ = ["GetBatch", "PromptStream"]

_BLOCK_PROMPTS = 256
_BLOCK_VALUES = 2**20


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
    """This dataset yields endless fresh prompts, one at a time, for a torch `DataLoader`.

    Each is a dict of tensors. `x` [n, d] and `y` [n] are the examples, and `x_query` [q, d] the queries.
    `truth` [q] is the function at the queries, and `y_query` [q] is that with noise. `component` is the
    position in `prior.components` of the one that the function came from.

    Args:
        prior: The distribution of the tasks.
        n: The number of examples in each prompt.
        queries: The number of queries q in each prompt.

    Example:
        >>> from torch.utils.data import DataLoader
        >>> from posterior_icl import Linear
        >>> from posterior_icl.feeds import PromptStream
        >>> batch = next(iter(DataLoader(PromptStream(Linear(dim=3), n=10), batch_size=4)))
        >>> batch["x"].shape, batch["truth"].shape
        (torch.Size([4, 10, 3]), torch.Size([4, 1]))
    """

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
    """This callable serves as the `get_batch` of `pfns`, to train a prior-fitted network on a prior.

    Args:
        prior: The distribution of the tasks.
        batch_first: Whether tensors are [B, T, ...] and not [T, B, ...], for B sequences of T examples. The
            early releases of `pfns` need False.

    Example:
        >>> from posterior_icl import Linear
        >>> from posterior_icl.feeds import GetBatch
        >>> batch = GetBatch(Linear(dim=3))(batch_size=4, seq_len=10)
        >>> batch.x.shape, batch.y.shape
        (torch.Size([4, 10, 3]), torch.Size([4, 10, 1]))
    """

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
        """Draw a batch of fresh sequences.

        Args:
            batch_size: The number of sequences B.
            seq_len: The number of examples T in each.
            num_features: The prior's dimension d, or None.
            single_eval_pos: Where `pfns` will split examples from queries, which does not affect the draw.
            device: Where to put the tensors.
            **ignored: Any other settings that `pfns` passes.

        Returns:
            A `pfns.priors.Batch` with `x` [B, T, d], and the noisy responses [B, T, 1] as `y` and `target_y`.
        """
        from pfns.priors import Batch

        if num_features not in (None, self.prior.dim):
            raise ValueError(f"num_features must be the prior's dim, {self.prior.dim}, not {num_features}")
        tasks = _sample(self.prior, batch_size, seq_len, 0, (_fresh_seed(),))
        x, y = (_tensor(it if self.batch_first else it.swapaxes(0, 1), device) for it in (tasks.x, tasks.y))
        # Noisy targets, since a PFN learns the distribution of y.
        return Batch(x=x, y=y[..., None], target_y=y[..., None].clone())
