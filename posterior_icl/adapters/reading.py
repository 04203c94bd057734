"""Reading prompts without a prior."""

from typing import Any

import numpy as np

from ..prompts import Prompts, read_prompts


def read_any_prompts(x: Any, y: Any, x_query: Any) -> Prompts:
    # With no prior to say what d is, only a y of x's own shape shows that its last axis was left out.
    return read_prompts(x, y, x_query, 1 if np.shape(x) == np.shape(y) else np.shape(x)[-1])
