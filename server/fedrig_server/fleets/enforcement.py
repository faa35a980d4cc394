"""Finds out which limits the kernel can enforce here. fedrig paces the others in user space, and says so."""

from collections.abc import Callable
from dataclasses import dataclass

from fedrig_core.errors import ExperimentError
from fedrig_core.net.shaper import NOT_ASKED, Shaper, interface_toward
from fedrig_server.federation import Federation
from fedrig_server.network.grid import GrpcGrid
from fedrig_server.quotas.client import QuotaClient, QuotaError

_ADVICE = "'fedrig doctor' names the mend."
_PACED = {
    "link": "Links are paced in user space, not shaped by tc",
    "cpu": "Training is paced in user space, not throttled by cgroups",
}


@dataclass(frozen=True)
class Deployment:
    """Says on which addresses the server listens, and which means of limiting workers it may use."""

    listen: str = "127.0.0.1"  # for plain gRPC: loopback, or Compose's private network
    control_port: int = 0
    quota_helper: str | None = None
    shape_links: bool = False
    dashboard: str = "127.0.0.1"
    secure: tuple[str, int] | None = None  # for mutual TLS, which opens if the run has boards
    has_remote_workers: bool = False  # or for these


def kernel_enforces(key: str, wanted: str, problem: str, warn: Callable[[str], None]) -> bool:
    """Whether the kernel enforces `fleet.<key>`, given what was asked for and what stands in the way."""
    if problem and wanted == "auto":
        warn(f"{_PACED[key]}: {problem}. {_ADVICE}")
    elif problem and wanted != "pacing":
        raise ExperimentError(f'fleet.{key} = "{wanted}" cannot be had: {problem}. {_ADVICE}')
    return not problem and wanted != "pacing"


async def find_shaping_problem(federation: Federation, grid: GrpcGrid, deployment: Deployment) -> str:
    """What keeps tc from working on the server or on any worker; empty if nothing does."""
    problem = netem_problem = NOT_ASKED
    if federation.experiment.fleet.link == "pacing":
        problem = netem_problem = 'fleet.link is "pacing"'
    elif deployment.shape_links and grid.hub.emulating:
        workers = grid.hub.emulating
        shaper = Shaper(interface_toward(workers[0].address), "sport", *grid.hub.ports.control_ports)
        grid.shaper = shaper
        await shaper.install()
        problem = max(shaper.shaping_problem, *(worker.hello.shaping_problem for worker in workers))
        netem_problem = max(shaper.netem_problem, *(worker.hello.netem_problem for worker in workers))
    check_netem(federation, netem_problem)
    return problem


def check_netem(federation: Federation, problem: str) -> None:
    """Latency and loss have no paced form."""
    for name, link in federation.population.links.items():
        if link.has_latency_or_loss and problem:
            raise ExperimentError(
                f"the link '{name}' has latency or loss, which need netem, and netem cannot be had: "
                f"{problem}. {_ADVICE} Or let setup_s stand in for them."
            )


async def find_quota_problem(grid: GrpcGrid, deployment: Deployment) -> str:
    """What keeps quotas from being set. It also lifts any limits that a killed server left behind."""
    if deployment.quota_helper is None:
        return NOT_ASKED
    grid.quotas = QuotaClient(deployment.quota_helper)
    try:
        for worker in grid.hub.emulating:
            await grid.quotas.lift(worker.hello.hostname)
    except QuotaError as error:
        return str(error)
    return ""
