"""Personal layers, slices and an unsaved base on tiny models of Transformers, PEFT and timm."""

import runpy

import pytest
import torch
from safetensors.torch import load_file

import fedrig
from fedrig.launch.common import Request
from fedrig_core.errors import InputError
from fedrig_core.record.events import Evaluated, TaskEnded
from tests.fleets.in_process import on_workers
from tests.own.test_library_models import TASK_FILE
from tests.pins.runs import play
from tests.runs import events_of
from tests.submodels import tasks

pytestmark = pytest.mark.filterwarnings("ignore")  # the libraries' own

HALF = "algorithm.widths.small=0.5"
MORE_CASES = """
def lora_with_head():
    return peft.get_peft_model(bert(), peft.LoraConfig(task_type="SEQ_CLS", r=4))


def batch_normed():
    sizes = {"layers": (1, 1, 1, 1), "channels": (4, 4, 4, 4)}
    return timm.models.ResNet(timm.models.resnet.BasicBlock, num_classes=3, **sizes)


case("adapted", lora_with_head, lambda own: text(own, labels=own["label"]), None)
case("normed", batch_normed, lambda own: (own["image"], own["label"]), None)
"""


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    path = tasks.write_experiment(tmp_path_factory.mktemp("library"))
    path.with_name("library.py").write_text(TASK_FILE.read_text() + MORE_CASES)
    return path


@pytest.fixture(scope="module")
def library(experiment):
    return runpy.run_path(str(experiment.with_name("library.py")))


def request_of(experiment, name, out, *settings):
    return Request(str(experiment), (f"task={experiment.with_name('library.py')}:{name}", *settings), out)


def half_of(experiment, name, out):
    """Returns the whole model, and the slice with the weights that a device downloads."""
    request = request_of(experiment, name, out, HALF)
    federation = request.federation(request.experiment(), networked=False)
    half = federation.at_width(0.5)
    half.layout.write(half.module, half.initial_model)
    return federation.module.eval(), half.module.eval()


def assert_is_nested(whole, half, small, inputs):
    """`small` is the library's own model of the slice's sizes. It gets the first values along every axis."""
    tensors, forms = whole.state_dict(), small.state_dict()
    first = {name: tensors[name][tuple(map(slice, form.shape))] for name, form in forms.items()}
    torch.testing.assert_close(dict(half.state_dict()), first, rtol=0, atol=0)
    small.load_state_dict(first)
    torch.testing.assert_close(*(type(small).forward(each, **inputs).logits for each in (half, small.eval())))


def test_half_of_bert_is_a_bert_with_half_the_heads(experiment, library, tmp_path):
    whole, half = half_of(experiment, "dict_and_targets", tmp_path)
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 8}
    small = type(built := library["bert"]())(type(built.config)(**built.config.to_dict() | sizes))
    assert_is_nested(whole, half, small, library["text"](library["TEST"]["b"]))


def test_half_of_gpt2_has_half_its_feed_forward_units(experiment, library, tmp_path):
    whole, half = half_of(experiment, "lazy_causal", tmp_path)
    small = type(built := library["gpt"]())(type(built.config)(**built.config.to_dict() | {"n_inner": 16}))
    assert_is_nested(whole, half, small, library["text"](library["TEST"]["b"]))


@pytest.mark.parametrize(
    ("name", "patterns", "uploads"),
    [
        ("adapted", "*.classifier.*", {512, 256}),  # four matrices of 8 × 4 values, or of 8 × 2
        ("normed", "['bn1.*', '*.bn?.*', '*.downsample.1.*']", None),
    ],
)
def test_both_fleets_give_one_result(experiment, tmp_path, name, patterns, uploads):
    outs = tmp_path / "simulator", tmp_path / "workers"
    for fleet, out in zip((play, on_workers), outs, strict=True):
        assert (
            fleet(request_of(experiment, name, out, f"algorithm.personal={patterns}", HALF, "rounds=2")) == 0
        )
    for file in "model.safetensors", "personal/0.safetensors", "personal/1.safetensors":
        torch.testing.assert_close(*(load_file(out / file) for out in outs))
    assert uploads in (None, {task.uploaded_bytes for task in events_of(outs[1], TaskEnded)})


def test_an_adapter_and_a_personal_head_load_without_their_base(experiment, library, tmp_path):
    settings = "algorithm.personal=*.classifier.*", "base.save=false"
    assert play(request_of(experiment, "adapted", tmp_path / "run", *settings)) == 0
    result, model, summed = fedrig.load_run(tmp_path / "run"), library["adapted"].model().eval(), 0.0
    model.classifier.original_module.reset_parameters()  # as in any other build, and no pass reads it
    with pytest.raises(InputError, match="strict=False"):
        result.state_dict(base=model)
    for device, own in enumerate(library["TEST"].values()):
        model.load_state_dict(result.state_dict(device), strict=False)
        summed += len(own["label"]) * model(**library["text"](own, labels=own["label"])).loss.item()
    assert events_of(tmp_path / "run", Evaluated)[-1].loss == pytest.approx(summed / 11, rel=1e-5)
