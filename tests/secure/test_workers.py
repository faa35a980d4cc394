"""Flower's real SecAgg+ on worker processes, for fedrig's own client and for a Flower app."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fedrig_core.errors import ExperimentError, InputError
from fedrig_core.record.events import STAGES, RoundEnded, TaskEnded
from tests.flower.apps import write_app
from tests.runs import assert_agrees_with_simulator, events_of, interrupt_after

QUICK = "privacy.stage_work_s=0.1", "fleet.speed=2"
CLIENT = """
import numpy as np
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp

class Adds(NumPyClient):
    def __init__(self, context):
        self.device = context.node_config["partition-id"]

    def fit(self, parameters, config):
        return [parameters[0] + config["rate"] * self.device], 100 * (1 + self.device), {}

app = ClientApp(client_fn=lambda context: Adds(context).to_client(), mods=[secaggplus_mod])
"""
SERVER = """
import numpy as np
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    start = ndarrays_to_parameters([np.zeros(100, np.float32)])
    strategy = FedAvg(initial_parameters=start, fraction_evaluate=0, on_fit_config_fn=lambda _: {"rate": 0.5})
    context = LegacyContext(context=context, config=ServerConfig(num_rounds=2), strategy=strategy)
    DefaultWorkflow(fit_workflow=FIT)(grid, context)
    np.save("final.npy", context.state["parameters"].to_numpy_ndarrays()[0])
"""


def app_with(folder, fit):
    experiment = write_app(folder)
    (folder / "app" / "probe_client.py").write_text(CLIENT)
    (folder / "app" / "probe_server.py").write_text(SERVER.replace("FIT", fit))
    return experiment


def test_secrets_and_state_follow_a_device_through_a_pool(workers, tmp_path):
    keys = "algorithm.name=scaffold", "rounds=2", "round.select=5", "corruption.share=0.2"
    secure = "privacy.secure_aggregation=true", *QUICK, "corruption.kind=not_finite"
    summary = workers.run(tmp_path / "run", *keys, *secure)
    assert (summary["fleet"], summary["causes"]) == ("pooled", {"rejected": {"not_finite": 2}})
    assert any(
        len({each.worker for each in task.timed_tasks}) > 1 for task in events_of(tmp_path / "run", TaskEnded)
    )
    assert summary["fidelity"]["tasks_checked"] == 2 * (4 * 5 - 1)
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "replay", most_difference=1e-5)


def test_a_private_live_run_resumes(workers, tmp_path):
    keys = "privacy.secure_aggregation=true", *QUICK, "data.devices=2", "round.select=2", "rounds=2"
    keys += "privacy.clip=0.01", "privacy.noise_multiplier=1"
    keys += "corruption.share=0.5", "corruption.kind=not_finite"  # which counts as a move of zero
    workers.run(tmp_path / "run", *keys, listeners=[interrupt_after(1)], status=130)
    summary = workers.run(tmp_path / "run", *keys, resume=True)
    assert (summary["fleet"], summary["resumes"], summary["outcomes"]["accepted"]) == ("live", 1, 4)
    assert [each["tasks"] for each in summary["secure_aggregation"]["stages"].values()] == [4] * 4
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "replay", most_difference=1e-5)


def test_an_apps_workflow_survives_what_flower_does_and_no_more(workers, tmp_path):
    """Device 0 leaves as round 1's set-up begins, and round 2 has the other three."""
    (tmp_path / "trace.csv").write_text("device,start_s,end_s\n0,0,1.05\n1,0,999\n2,0,999\n3,0,999")
    experiment = app_with(tmp_path, "SecAggPlusWorkflow(1.0, 2)")
    keys = "population.scenario=BH", f"population.trace={tmp_path / 'trace.csv'}", "round.deadline_s=30"
    summary = workers.serve(experiment, run := tmp_path / "run", *keys, *QUICK, "data.devices=4", "rounds=2")
    first, second = events_of(run, RoundEnded)
    assert (first.failure, [each.dropouts for each in first.stages]) == ("too_few_shares", [1, 0, 0, 3])
    assert sum("failed in the stage unmask" in text for text in summary["warnings"]) == 1
    assert (second.failure, [each.stage for each in second.stages]) == (None, list(STAGES))
    assert summary["secure_aggregation"]["stages"]["setup"]["uploaded_bytes"] == 6 * 430
    mean = torch.full((100,), 0.5 * (1 * 2 + 2 * 3 + 3 * 4) / 9)
    torch.testing.assert_close(load_file(run / "model.safetensors")["0"], mean, rtol=0, atol=1e-4)
    torch.testing.assert_close(
        torch.from_numpy(np.load(run / "outputs" / "final.npy")), mean, rtol=0, atol=1e-4
    )


def test_a_default_workflow_without_masks_runs_plain_rounds(workers, tmp_path):
    experiment = app_with(tmp_path, "None")
    (tmp_path / "app" / "probe_client.py").write_text(CLIENT.replace("[secaggplus_mod]", "[]"))
    summary = workers.serve(experiment, run := tmp_path / "run", "data.devices=4", "rounds=2")
    assert (summary["outcomes"]["accepted"], summary["secure_aggregation"]) == (8, None)
    mean = 0.5 * (1 * 2 + 2 * 3 + 3 * 4) / 10
    np.testing.assert_allclose(np.load(run / "outputs" / "final.npy"), np.full(100, 2 * mean), rtol=1e-6)


def test_an_app_that_does_not_mask_is_refused(workers, tmp_path):
    with pytest.raises(ExperimentError, match="cannot mask a Flower app's updates"):
        workers.serve(write_app(tmp_path), tmp_path / "run", "privacy.secure_aggregation=true")
    with pytest.raises(InputError, match="a workflow of its own"):
        workers.serve(app_with(tmp_path / "own", "print"), tmp_path / "other")
    experiment = app_with(tmp_path / "bare", "SecAggPlusWorkflow(1.0, 2)")
    (tmp_path / "bare" / "app" / "probe_client.py").write_text(CLIENT.replace("[secaggplus_mod]", "[]"))
    with pytest.raises(InputError, match="Add secaggplus_mod to its mods"):
        workers.serve(experiment, tmp_path / "third")
