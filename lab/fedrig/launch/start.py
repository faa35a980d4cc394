"""Starts a run in the simulator, on local processes or in containers."""

from pathlib import Path

from fedrig.launch.common import Request
from fedrig_server.interrupts import interruptible


def start_run(
    request: Request,
    on: str,
    port: int,
    *,
    is_port_explicit: bool = False,
    stay: bool = False,
    replay: Path | None = None,
    listen: str | None = None,
) -> int:
    """Runs `request` to its end, and returns the exit status. It imports only the launcher that it needs."""
    with interruptible(), request.blamed():
        if request.has_finished():
            return 0
        if on == "sim":
            from fedrig.launch.simulated import SIMULATION_PORT, run_simulated

            # Unless it is told to, a simulation takes no port that a networked run needs.
            is_told = is_port_explicit or port == 0
            return run_simulated(request, replay, port if is_told else SIMULATION_PORT, stay)
        if on == "local":
            from fedrig.launch.local import run_locally

            return run_locally(request, port, stay, listen)
        from fedrig.launch.containers import run_in_containers

        return run_in_containers(request, port, stay, listen)
