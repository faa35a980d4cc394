"""Prints which limits work in this container. `fedrig doctor` runs it in one that has no network."""

import asyncio
import json
import socket
from dataclasses import replace

from fedrig_client.cgroup import read_cpu_limit
from fedrig_core.net.iproute import TcError
from fedrig_core.net.shaper import Shaper, interface_toward

_ANY_MAC = "02:00:00:00:00:01"  # loopback has none that another device could take


async def _try_links() -> dict[str, object]:
    shaper = Shaper(replace(interface_toward("127.0.0.1"), mtu=1500, mac=_ANY_MAC), "dport", 1)
    await shaper.install()
    found: dict[str, object] = {"shaping_problem": shaper.shaping_problem}
    for key, delays in (("sharing_problem", False), ("delay_problem", True)):
        try:
            await shaper.open_inbound(delays)
            found[key] = shaper.shaping_problem
        except TcError as error:
            found[key] = str(error)
    if shaper.inbound is not None:
        found |= {"delay": shaper.inbound.delay, "is_punctual": shaper.inbound.is_punctual}
    await shaper.remove()
    return found


if __name__ == "__main__":
    if any(name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()):
        raise SystemExit("This shapes the loopback interface, so it runs only where there is no network.")
    print(json.dumps({"quota_cpus": read_cpu_limit().quota_cpus, **asyncio.run(_try_links())}))
