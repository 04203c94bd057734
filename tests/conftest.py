import pytest
import torch

pytest.register_assert_rewrite("support")
# The tests' tensors are small, and torch's spinning threads crawl when the cores are shared.
torch.set_num_threads(1)
