"""Worker processes that stay up from one run to the next."""

import subprocess

from fedrig.launch.common import Request
from fedrig_server.fleets.deployment import Deployment
from tests.runs import FEDRIG, SMALL, free_port, serve_with, summary_of


class Workers:
    def __init__(self, count):
        self.port, self.processes = free_port(), []
        for _ in range(count):
            self.add()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            with process:
                process.kill()

    def add(self, fedrig=FEDRIG):
        command = [*fedrig, "worker", "--server", f"127.0.0.1:{self.port}", "--with-parent"]
        self.processes.append(subprocess.Popen(command, stdin=subprocess.PIPE))

    def replace_one(self, fedrig=FEDRIG):
        with self.processes.pop(0) as process:
            process.kill()
        self.add(fedrig)

    def run(self, folder, *overrides, **options):
        return self.serve("synthetic", folder, *SMALL, "fleet.workers=2", *overrides, **options)

    def serve(self, source, folder, *overrides, listeners=(), status=0, resume=False):
        request = Request(str(source), overrides, folder, resume=resume)
        assert serve_with(request, Deployment(control_port=self.port), listeners) == status
        return summary_of(folder)
