"""Prints which limits work in this container. `fedrig doctor` runs it in one that has no network."""

import asyncio
import json
import socket

from fedrig_client.cgroup import read_cpu_limit
from fedrig_core.net.shaper import Shaper, interface_toward

if __name__ == "__main__":
    if any(name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()):
        raise SystemExit("This shapes the loopback interface, so it runs only where there is no network.")
    shaper = Shaper(interface_toward("127.0.0.1"), "dport", 1)
    asyncio.run(shaper.install())
    problems = {"shaping_problem": shaper.shaping_problem, "netem_problem": shaper.netem_problem}
    print(json.dumps({"quota_cpus": read_cpu_limit().quota_cpus, **problems}))
