"""`load`: opening whatever `save` has written."""

import functools
import os
from typing import Any

from fastgd.api import saving
from fastgd.api.groups import Groups
from fastgd.api.ica import Sources
from fastgd.api.incremental import Incremental
from fastgd.api.kmeans import Clusters
from fastgd.api.model import Model
from fastgd.losses.loss import Loss

_KINDS: dict[str, Any] = {
    "model": Model,
    "groups": Groups,
    "incremental": Incremental,
    "clusters": Clusters,
    "sources": Sources,
}


def load(path: str | os.PathLike[str], loss: Loss | None = None) -> Any:
    """Read a `Model`, or any other result that has a `save`.

    A file holds no code. So a model with a loss of your own predicts as it is, but needs that
    `loss` to compute the loss again.
    """
    builders = {name: functools.partial(own._restore, loss=loss) for name, own in _KINDS.items()}
    return saving.read(path, builders)
