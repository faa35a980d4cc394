"""Task files as people write them."""

import pytest
import safetensors.torch
import torch
from torch import nn

from fedrig import InputError
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from tests.own.test_python_task import CLASSES, weights_of
from tests.runs import summary_of


def test_a_file_that_draws_without_a_seed_is_alike_in_every_process(simulate):
    """Or a worker's frozen layer would not be the server's, and runs would differ in their data."""
    code = """
        import random
        FROZEN = nn.Linear(4, 4).requires_grad_(False)
        def model():
            FROZEN.bias.data = torch.tensor(np.random.rand(4) + random.random()).float()
            return nn.Sequential(FROZEN, nn.Linear(4, 2))
        def samples():
            return X + torch.rand(60, 4) + np.random.rand() + random.random(), LABELS
        task = fedrig.Task(model=model, data=samples, test_data=samples)
    """
    first, again, other = simulate(code), simulate(), simulate(None, "seed=2")
    assert summary_of(first)["model_sha256"] == summary_of(again)["model_sha256"]
    assert not torch.equal(weights_of(first)["0.bias"], weights_of(other)["0.bias"])
    notes = {(each / "inputs/task/fedrig-data.json").read_bytes() for each in (first, again, other)}
    assert len(notes) == 1


def test_a_batch_of_one_picture_may_shrink_to_one_pixel(simulate):
    """As a ResNet does with CIFAR's."""
    code = """task = fedrig.Task(test_share=0, data=lambda: {0: (X[:11].view(11, 1, 2, 2), LABELS[:11])},
        model=lambda: nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Flatten()))"""
    assert weights_of(simulate(code))["1.num_batches_tracked"] == 2


def test_batch_norm_that_the_model_holds_still_stays_so(simulate):
    code = """
        class Net(nn.Sequential):
            def train(self, mode=True):
                super().train(mode)
                self[0].eval()
                return self
        task = fedrig.Task(model=lambda: Net(nn.BatchNorm1d(4), nn.Linear(4, 2)), data=lambda: (X, LABELS))
    """
    assert not weights_of(simulate(code))["0.running_mean"].any()


def test_a_pretrained_part_is_copied_and_hidden_files_are_not(simulate, tmp_path):
    """In a home folder, those are libraries' caches and tokens."""
    safetensors.torch.save_file(nn.Linear(4, 3).bfloat16().state_dict(), tmp_path / "part.safetensors")
    (tmp_path / ".cache").mkdir()
    (tmp_path / ".cache" / "token").write_text("secret")
    code = """
        from safetensors.torch import load_file
        open(HOME + '/.cache/token').close()
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.part, self.head = nn.Linear(4, 3).bfloat16().requires_grad_(False), nn.Linear(3, 2)
                self.part.load_state_dict(load_file('part.safetensors'))
            def forward(self, x):
                return self.head(self.part(x.bfloat16()).float())
        task = fedrig.Task(model=Net, data=lambda: (X, LABELS))
    """
    first = simulate(code.replace("HOME", repr(str(tmp_path))))
    kept = {path.name for path in (first / "inputs" / "task").iterdir()}
    assert kept == {"mine.py", "part.safetensors", "fedrig-data.json"}
    run_simulated(Request(str(first / "experiment.toml"), out=tmp_path / "again"), port=None)
    assert summary_of(tmp_path / "again")["model_sha256"] == summary_of(first)["model_sha256"]


def test_a_model_may_view_what_a_large_convolution_gives(simulate):
    code = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.head = nn.Conv2d(32, 64, 5, padding=2), nn.Linear(64 * 49, 2)
            def forward(self, x):
                return self.head(nn.functional.max_pool2d(self.conv(x), 2).{}(len(x), -1))
        task = fedrig.Task(model=Net, data=lambda: {{0: (torch.rand(25, 32, 14, 14), LABELS[:25])}})
    """
    settings = "rounds=1", "training.batch_size=20"  # from which spectra pay
    found, expected = (simulate(code.format(each), *settings) for each in ("view", "reshape"))
    assert summary_of(found)["model_sha256"] == summary_of(expected)["model_sha256"]


def test_labels_may_come_as_a_column(simulate):
    found, expected = (
        simulate(CLASSES.format(f"data=lambda: (X, {each})")) for each in ("LABELS[:, None]", "LABELS")
    )
    assert summary_of(found)["model_sha256"] == summary_of(expected)["model_sha256"]


def test_a_data_frame_may_mix_numbers_and_dummies(simulate):
    frame = "__import__('pandas').DataFrame(X[:, :3].numpy()).assign(hall=(X[:, 3] > 0).numpy())"
    plain = "torch.cat([X[:, :3], X[:, 3:] > 0], 1)"
    found, expected = (simulate(CLASSES.format(f"data=lambda: ({each}, LABELS)")) for each in (frame, plain))
    assert summary_of(found)["model_sha256"] == summary_of(expected)["model_sha256"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (  # reshaping would set each output against the wrong target
            """task = fedrig.Task(data=lambda: (X, torch.rand(60, 3, 2)),
                model=lambda: nn.Sequential(nn.Linear(4, 6), nn.Unflatten(1, (2, 3))))""",
            r"outputs of shape \(7, 2, 3\) and targets of shape \(7, 3, 2\)",
        ),
        (  # every update would be rejected as not finite
            """
            def model():
                net = nn.Linear(4, 2)
                net.register_buffer('mask', nn.Transformer.generate_square_subsequent_mask(4))
                net.register_forward_hook(lambda net, inputs, outputs: (net.mask.add_(1), outputs)[1])
                return net
            task = fedrig.Task(model=model, data=lambda: (X, LABELS))
            """,
            "'mask' changes as it runs, and holds values that are complex or not finite",
        ),
    ],
    ids=["axes", "mask"],
)
def test_what_would_train_wrongly_is_refused(simulate, code, message):
    with pytest.raises(InputError, match=message):
        simulate(code)


def own_algorithm(simulate, tmp_path, body):
    (tmp_path / "rule.py").write_text(
        "import fedrig, torch\nclass Rule(fedrig.FedAvg):\n"
        "    def __init__(self, experiment):\n        super().__init__(experiment)\n        self.past = []\n"
        f"    def combine(self, x, replies, population_weight):\n        {body}\n"
    )
    experiment = 'task = "mine.py"\nalgorithm.name = "rule.py"'
    return simulate(CLASSES.format("data=lambda: (X, LABELS)"), experiment=experiment)


def test_a_rule_that_needs_several_replies_runs(simulate, tmp_path):
    trimmed = "torch.stack([r.model.parameters for _, r in replies]).double().topk(3, 0)[0][-1]"
    assert summary_of(own_algorithm(simulate, tmp_path, f"return {trimmed}"))["status"] == "finished"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "n = sum(w for w, _ in replies); return x + sum(w / n * r.model.parameters for w, r in replies)",
            "reads its replies twice",
        ),
        ("self.past.append(x); return x", "remembers self.past"),
        ("self.diagnostics['norm'] = x; return x", "diagnostics..norm.. should be one number"),
    ],
    ids=["twice", "remembers", "tensor"],
)
def test_a_rule_that_would_go_wrong_later_is_refused(simulate, tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        own_algorithm(simulate, tmp_path, body)
