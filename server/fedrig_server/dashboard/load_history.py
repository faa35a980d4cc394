"""Keeps the load of the server and of each bottleneck over a whole run, in a bounded number of columns."""

import math
from typing import Any

import numpy as np

from fedrig_core.record.network_words import remark_on_peak
from fedrig_core.record.traffic import Floats, Loads

MOST_COLUMNS = 512
_FIRST_COLUMN_S = 0.25


class LoadHistory:
    """Holds each column's busiest second. When the run outgrows the columns, they merge in pairs."""

    def __init__(self, loads: Loads) -> None:
        self.end_s = 0.0  # of the latest round
        self._loads, self._column_s = loads, _FIRST_COLUMN_S
        self._mbps: dict[tuple[str | None, int], Floats] = {}  # by the link's name, and direction
        loads.before_forgetting = self._catch_up

    def message(self) -> dict[str, Any]:
        """Returns the loads as static/network.js reads them."""
        self._catch_up()
        used, figures = math.ceil(self.end_s / self._column_s), self._loads.figures()
        links = [
            {
                "name": link.name,
                "devices": link.keys.devices,
                "copies": link.copies,
                "limits_mbps": link.limits_mbps,
                "mbps": [
                    [float(f"{mbps:.4g}") for mbps in self._mbps[link.name, way][:used].round(6).tolist()]
                    for way in range(2)
                ],
            }
            for link in self._loads.links
        ]
        peak = {"peak_mbps": figures["server_peak_mbps"], "remark": remark_on_peak(figures)}
        return {"column_s": self._column_s, "end_s": self.end_s, "links": links, **peak}

    def _catch_up(self) -> None:
        """A load only grows as tasks are recorded, so a transfer may be counted here more than once."""
        while self.end_s > MOST_COLUMNS * self._column_s:
            self._column_s *= 2
            for key, mbps in self._mbps.items():
                self._mbps[key] = np.append(mbps.reshape(-1, 2).max(axis=1), np.zeros(MOST_COLUMNS // 2))
        edges_s = np.arange(MOST_COLUMNS + 1.0) * self._column_s
        server_mbps = [self._loads.busiest_mbps(self._loads.links[0], way, edges_s) for way in range(2)]
        for link in self._loads.links:
            for way in range(2):
                mbps = self._loads.busiest_mbps(link, way, edges_s) if link.copies > 1 else server_mbps[way]
                self._mbps[link.name, way] = np.maximum(mbps, self._mbps.get((link.name, way), 0.0))
