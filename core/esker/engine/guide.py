"""What limits a job's tokens while it decodes."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Guide(Protocol):
    """An EskerError from either method fails that job alone."""

    def allowed(self) -> NDArray[np.uint32] | None:
        """Bit `t % 32` of word `t // 32` allows token t. Words may be missing. None allows all."""

    def accept(self, token: int) -> None: ...
