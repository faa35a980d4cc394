"""An app's task may take far longer than its forecast, and must still meet its device's outages."""

import pytest

from fedrig.launch.common import Request
from fedrig_core.devices.task import Origin, Payload
from fedrig_server.flower.apps.federation import assemble_app
from tests.manual import ROOT


@pytest.mark.parametrize("on_offline", ["pause", "drop"])
def test_a_task_meets_an_outage_that_comes_long_after_its_forecast_end(tmp_path, on_offline):
    trace = tmp_path / "trace.csv"
    trace.write_text("device,start_s,end_s\n0,0,1000\n0,1100,9000000\n", encoding="utf-8")
    keys = f"population.trace={trace}", f"population.on_offline={on_offline}", "population.scenario=BH"
    keys += "population.start_s=0", "round.partial_work=wait"
    experiment = Request(str(ROOT / "examples/flower_app/experiment.toml"), keys).experiment()
    payload = Payload(1000, 1000)
    planner = assemble_app(experiment).after_trial(payload, typical_cpu_s=1).planner
    (task,) = planner.plan(Origin(1, 0.0, 0), {0: payload})
    assert 10 < task.intended.total_s < 100
    if on_offline == "drop":
        assert task.drops and task.stop_s == 1000
    else:
        assert task.outages.spans == ((1000, 1100),)
