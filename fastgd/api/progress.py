"""The progress bar of a long fit."""

import time
from typing import Any

from fastgd.data.sources.source import Meter, Source
from fastgd.runtime.notice import is_watched

_PATIENCE_SECONDS = 2.0


class Progress:
    """Appears at once if `forced`, and otherwise after two seconds if someone is watching."""

    def __init__(self, forced: bool) -> None:
        self._forced, self._began = forced, time.monotonic()
        self._bar: Any = None
        self._cost: float | None = None
        self._meter = Meter()

    def watch(self, source: Source) -> None:
        self._meter, source.meter.listener = source.meter, self._show

    def on_cost(self, cost: float) -> None:
        self._cost = cost
        self._show()

    def _show(self) -> None:
        if self._bar is None:
            waited = time.monotonic() - self._began >= _PATIENCE_SECONDS
            if not (self._forced or (waited and is_watched())):
                return
            from tqdm import tqdm

            layout = "fastgd: {desc}, {n_fmt} rows read{postfix} [{elapsed}]"
            self._bar = tqdm(bar_format=layout, unit_scale=True, miniters=0, desc="pass 1")
        self._bar.set_description_str(f"pass {self._meter.passes}", refresh=False)
        if self._cost is not None:
            self._bar.set_postfix_str(f"cost {self._cost:.9g}", refresh=False)
        self._bar.update(self._meter.rows_read - self._bar.n)

    def close(self) -> None:
        self._meter.listener = None
        if self._bar is not None:
            self._bar.close()
