"""Trains a user's model for a few steps before a run, to learn its `Traits`. Faults raise ValueError."""

import cProfile
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedrig_core.draws import seeded
from fedrig_core.learning.convolution import SpectralConvolutions, has_large_kernels
from fedrig_core.learning.forward import backward_graph, lone_sample, with_batch_axis
from fedrig_core.learning.model_state import SavedModelState
from fedrig_core.learning.objective import Judge
from fedrig_core.learning.randomness import global_generator_states
from fedrig_core.learning.traits import Traits, is_made_of_plain_layers
from fedrig_core.learning.weights import Layout, Weights, checksum, saved_tensors
from fedrig_core.user_code.batch_mixing import treats_samples_apart

_NUDGE = 1e-3  # of each weight, in place of a step whose size would depend on the gradient's
_MOST_NAMED = 3
_HARMLESS = "config.problem_type"  # Transformers notes the kind of its labels in each first pass
_UNREPEATABLE = (
    "The model or its loss gives different results for the same weights, samples and seed. State in a global "
    "variable or a closure passes from device to device, so fleets will disagree. Keep it in the model."
)


@dataclass(frozen=True)
class Findings:
    """Holds what a trial found out about a model, and what to tell the user."""

    traits: Traits
    loss_reads_last_pass: bool  # something that the forward pass left in the model
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Changes:
    """Names what changes in the model as it runs."""

    saved_in_training: set[str]  # entries of the state dict
    saved_at_all: set[str]
    unsaved: list[str]
    not_finite: set[str]  # buffers, after training


class Trial:
    """Runs checks on a newly built `module`. Each undoes its changes, as other builds may share layers."""

    def __init__(self, module: nn.Module, inputs: Tensor, targets: Tensor) -> None:
        self._module = module
        self._inputs = inputs
        self._given_targets = targets
        self._start = SavedModelState(module)
        self._first_checksums = _checksums(module)

    @property
    def _targets(self) -> Tensor:
        return self._given_targets.clone()  # a loss may write to them

    def _attempt(self) -> AbstractContextManager[None]:
        return undone(self._module, self._start)

    def findings(
        self, loss: Judge, output_shape: tuple[int, ...], build: Callable[[], nn.Module]
    ) -> Findings:
        """Runs every check. It calls `build` last, since a global variable may name the newest model."""
        module = self._module
        self._check_weights_can_be_set()
        with self._attempt():
            forms, generators = _forms(module), global_generator_states().python_and_numpy
            first_step, draws_after_forward = self._step(loss)
            changes = self._changes()
            _check_same_forms(forms, _forms(module))
            draws_elsewhere = draws_after_forward or global_generator_states().python_and_numpy != generators
        with self._attempt():
            repeats = _are_close(self._step(loss)[0], first_step, 1e-4)
        detached_loss, loss_reads_last_pass = self._what_the_loss_reads(loss)
        loss_reads_model = detached_loss.requires_grad or loss_reads_last_pass
        is_compiled = any(
            part._compiled_call_impl or "_orig_mod" in part._modules for part in module.modules()
        )
        runs_alone = draws_elsewhere or is_compiled or loss_reads_model or not repeats
        one_sample_error = self._one_sample_error(loss, output_shape)
        with self._attempt():
            module.eval()
            may_mix_devices = not is_compiled and treats_samples_apart(self._outputs)
        constant_buffers = self._buffers_that_stay(changes)
        spectra_agree = not is_compiled and self._spectra_agree(loss)
        warnings = tuple(self._warnings(detached_loss, repeats))
        frozen = [name for name, value in module.named_parameters() if not value.requires_grad]
        # The saved copy of a large base makes room for the next build.
        unchanged = [module.get_parameter(name) for name in frozen if name not in changes.saved_at_all]
        self._start = SavedModelState(module, unchanged)
        differing = self._differences_from(build, constant_buffers) if repeats else set()
        sent = changes.saved_in_training | differing
        extra_state = [name for name in self._first_checksums if name.endswith("_extra_state")]
        traits = Traits(
            is_plain=not runs_alone and is_made_of_plain_layers(module),
            runs_alone=runs_alone,
            may_mix_devices=may_mix_devices,
            allows_spectral_convolution=spectra_agree,
            travelling=(*(name for name in frozen if name in sent), *extra_state),
            constant_buffers=constant_buffers,
            changing_frozen=tuple(name for name in frozen if name in changes.saved_at_all),
            one_sample_error=one_sample_error,
            output_shape=output_shape,
            trial_inputs=self._inputs,
        )
        notes = tuple(self._notes([] if sent.intersection(extra_state) else changes.unsaved))
        return Findings(traits, loss_reads_last_pass, notes, warnings)

    def _outputs(self, rows: slice = slice(None)) -> Tensor:
        outputs: Tensor = self._module(self._inputs[rows].clone())  # a model may write to its inputs
        return outputs

    def _step(self, loss: Judge) -> tuple[list[Tensor], bool]:
        """Returns the loss and gradients, and whether PyTorch's generator is used after the forward pass."""
        outputs = self._outputs()
        generator = torch.get_rng_state()
        with _generator_calls() as calls:  # a checkpoint draws again, and then puts the generator back
            value = loss(outputs, self._targets)
            value.backward()
        gradients = [
            each.grad.to_dense().clone() for each in self._module.parameters() if each.grad is not None
        ]
        return [value.detach(), *gradients], bool(calls) or not torch.get_rng_state().equal(generator)

    def _changes(self) -> _Changes:
        """Nudges the weights after a first step, runs the model again, and returns what has changed."""
        module, saved = self._module, self._module.state_dict().keys()
        for value in module.parameters():
            if value.grad is not None:
                value.data.sub_(value.grad.to_dense().sign().nan_to_num(), alpha=_NUDGE)
        self._outputs()
        in_training, not_finite = self._changed_entries(module), _buffers_not_finite(module)
        # Weight norm and pruning compute a weight afresh in each pass, from tensors that are saved.
        unsaved = [
            name for name in self._start.changed() if not {name, f"{name}_orig", f"{name}_g"} & set(saved)
        ]
        unsaved = [name for name in unsaved if not name.endswith(_HARMLESS)]
        module.eval()
        with torch.no_grad():
            self._outputs()
        return _Changes(in_training, in_training | self._changed_entries(module), unsaved, not_finite)

    def _changed_entries(self, module: nn.Module) -> set[str]:
        return {name for name, _ in _checksums(module).items() - self._first_checksums.items()}

    def _check_weights_can_be_set(self) -> None:
        layout = Layout(self._module)
        if missing := layout.shapes.keys() - self._first_checksums.keys():
            raise ValueError(f"the model's state_dict() lacks its trainable parameter {min(missing)!r}")
        with self._attempt():
            weights = layout.read(self._module)
            layout.write(self._module, Weights(nudged := weights.parameters + _NUDGE, weights.buffers))
            if not _are_close([layout.read(self._module).parameters], [nudged], 0):
                raise ValueError(
                    "the model's state_dict() does not give back what load_state_dict() was given"
                )

    def _what_the_loss_reads(self, loss: Judge) -> tuple[Tensor, bool]:
        """Returns the loss of detached outputs, and whether a forward pass on other samples changes it."""
        with self._attempt():
            outputs = self._outputs().detach().clone()
            with seeded(0):
                value = loss(outputs, self._targets)
            self._outputs(slice(2))
            try:
                with seeded(0):
                    is_same = _are_close([loss(outputs, self._targets).detach()], [value.detach()], 1e-6)
            except Exception:  # what it reads now has another shape
                is_same = False
        # A term that is constant at first, such as a clamped one, shows in the loss's graph alone.
        with self._attempt():
            with torch.no_grad():
                outputs = self._outputs().clone()
            is_same &= len(backward_graph(loss(outputs, self._targets))) == len(backward_graph(value))
        return value, not is_same

    def _one_sample_error(self, loss: Judge, output_shape: tuple[int, ...]) -> str | None:
        try:
            with self._attempt(), lone_sample(self._module):
                loss(with_batch_axis(self._outputs(slice(1)), output_shape), self._targets[:1])
        except Exception as error:
            return str(error).strip().partition("\n")[0] or type(error).__name__
        return None

    def _spectra_agree(self, loss: Judge) -> bool:
        """Returns whether spectral convolution gives the same step. Its rounding can flip a sign of 0."""
        if not has_large_kernels(self._module):
            return True
        steps = []
        try:
            for convolutions in (nullcontext(), SpectralConvolutions(min_saving=0)):
                with self._attempt(), convolutions:
                    self._module.eval()  # dropout would draw in the order of the memory's layout
                    steps.append(self._step(loss)[0])
        except Exception:  # the result has its channels last, which the user's code may not expect
            return False
        direct, spectral = steps
        # Rounding puts a few ReLUs on the other side of 0, which shows in the gradients alone.
        return _are_close(spectral[:1], direct[:1], 1e-4) and _are_close(spectral[1:], direct[1:], 1e-2)

    def _differences_from(self, build: Callable[[], nn.Module], unsent: Collection[str]) -> set[str]:
        """Returns the saved entries that differ in another build, and refuses any other difference."""
        with self._attempt(), torch.no_grad():
            self._module.eval()
            ours = self._outputs().clone()
        other = build()
        differing = self._changed_entries(other)
        sent = {name: value for name, value in saved_tensors(self._module).items() if name not in unsent}
        other.load_state_dict(sent, strict=False)
        with self._attempt(), torch.no_grad():
            other.eval()
            if not _are_close([other(self._inputs.clone())], [ours], 1e-4):
                raise ValueError(
                    "two calls of model() give different outputs with the same state_dict(), so the server "
                    "and the devices would not share one model. Seed what model() draws, or register it "
                    "as a buffer"
                )
        return differing

    def _buffers_that_stay(self, changes: _Changes) -> tuple[str, ...]:
        """Returns the complex or infinite buffers, such as masks. They cannot be sent, so may not change."""
        names = {name for name, value in self._module.named_buffers() if value.is_complex()}
        names |= changes.not_finite
        if changing := changes.saved_at_all & names:
            raise ValueError(
                f"the model's buffer {min(changing)!r} changes as it runs, and holds values that are complex "
                "or not finite, which cannot be averaged. Keep finite real values in it"
            )
        return tuple(sorted(names & self._first_checksums.keys()))

    def _warnings(self, detached_loss: Tensor, repeats: bool) -> Iterator[str]:
        if not repeats:
            yield _UNREPEATABLE
        elif self._start.iterators:
            yield (
                f"The model's {self._start.iterators[0]} is an iterator, which cannot be reset. "
                "If it affects the outputs, fleets will disagree. Count with a number instead."
            )
        trained = {id(step.variable) for step in backward_graph(detached_loss) if hasattr(step, "variable")}
        if trained - set(map(id, self._module.parameters())):
            yield "The loss has parameters of its own, and they do not train. Put them in the model."

    def _notes(self, unsaved: list[str]) -> Iterator[str]:
        if unsaved:
            yield (
                f"The model changes {', '.join(list(dict.fromkeys(unsaved))[:_MOST_NAMED])} as it runs. Only "
                "parameters and saved buffers are sent, so each task and each evaluation starts from the "
                "first value."
            )
        if left_out := self._module.state_dict().keys() - self._first_checksums.keys():
            yield (
                f"The model's {min(left_out)} is not a dense tensor, so devices do not send it and the "
                "saved model lacks it. Load that model with strict=False."
            )


def _buffers_not_finite(module: nn.Module) -> set[str]:
    buffers = dict(module.named_buffers())
    return {name for name in buffers.keys() & saved_tensors(module) if not buffers[name].isfinite().all()}


def _checksums(module: nn.Module) -> dict[str, int]:
    return {name: checksum(value) for name, value in saved_tensors(module).items()}


def _forms(module: nn.Module) -> dict[str, object]:
    return {name: (value.shape, value.dtype) for name, value in saved_tensors(module).items()}


def _check_same_forms(before: dict[str, object], after: dict[str, object]) -> None:
    if differing := before.items() ^ after.items():
        raise ValueError(
            f"the model makes or reshapes {min(name for name, _ in differing)!r} as it runs, so devices' "
            "models could not be averaged. Make it in __init__, or have model() run a first forward pass"
        )


def _are_close(found: Sequence[Tensor], expected: Sequence[Tensor], share: float) -> bool:
    """Returns whether they differ by at most that share of the expected tensors' norm."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return False
    pairs = [
        [each.float().nan_to_num(0, 0, 0) for each in pair] for pair in zip(found, expected, strict=True)
    ]
    norm = torch.nn.utils.get_total_norm
    return bool(norm([ours - theirs for ours, theirs in pairs]) <= share * norm([each for _, each in pairs]))


@contextmanager
def _generator_calls() -> Iterator[list[object]]:
    """Collects the calls of methods of PyTorch's global generator."""
    calls: list[object] = []

    def hear(frame: object, event: str, function: object) -> None:
        if event == "c_call" and getattr(function, "__self__", None) is torch.default_generator:
            calls.append(function)

    before = sys.getprofile()
    sys.setprofile(hear)
    try:
        yield calls
    finally:
        sys.setprofile(before if callable(before) else None)
        if isinstance(before, cProfile.Profile):
            before.enable()


@contextmanager
def undone(module: nn.Module, start: SavedModelState) -> Iterator[None]:
    """Seeds the global generators, and afterwards takes the module back to `start`."""
    try:
        with seeded(0):
            yield
    finally:
        module.zero_grad()
        start.restore()
