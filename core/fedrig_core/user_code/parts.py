"""Loads and calls a user's part of a run: a selector, a staleness rule, a combiner or a server optimiser."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Generic, TypeVar, cast

from fedrig_core import seeds
from fedrig_core.context import Context
from fedrig_core.draws import seeded
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.failures import Culprit, explained, summarise
from fedrig_core.frames import failing_line
from fedrig_core.learning.randomness import GENERATOR_LOCK
from fedrig_core.user_code.hook_memory import HookMemory
from fedrig_core.user_code.lookup import find_class, path_of
from fedrig_core.user_code.source import load_source

T = TypeVar("T")


class UserPart(Culprit, Generic[T]):
    """Holds an instance of the class that a key names. Each of its faults names the key, file and class.

    The class has to define the abstract methods of `base`. `given` become attributes before its constructor
    runs. If `state_advice` is set, a call may change no other variable, and is refused with that advice.
    """

    def __init__(
        self,
        experiment: Experiment,
        key: str,
        base: Callable[[], T],
        state_advice: str = "",
        /,
        **given: object,
    ) -> None:
        name = experiment.own_parts[key]
        self._key, self._state_advice = key, state_advice
        try:
            kind = find_class(name, cast(type[T], base))  # mypy takes no abstract class for a `type[T]`
        except InputError as error:
            raise InputError(f"{key} = '{name}': {error}") from error
        super().__init__(f"{key} = '{path_of(name)}:{kind.__name__}'")
        if missing := sorted(getattr(kind, "__abstractmethods__", ())):
            arguments = inspect.signature(getattr(kind, missing[0])).parameters
            self.refuse(f"it needs the method {missing[0]}({', '.join(arguments)})")
        try:
            inspect.signature(kind).bind()
        except TypeError:
            self.refuse("its constructor should take no arguments")
        with (
            load_source(path_of(name)).running(),
            self.guarded(seeds.draw_bits(experiment.seed, f"own {key}")),
        ):
            self.instance = object.__new__(kind)
            vars(self.instance).update(given)
            kind.__init__(self.instance)
        self._memory = HookMemory(self.instance, name, given.keys()) if state_advice else None

    def call(self, method: str, context: Context, *arguments: object) -> object:
        """Returns the method's result. Its random draws follow from the round and the device of `context`."""

        def seed_of(purpose: str) -> int:
            purpose = f"own {self._key}'s {purpose}"
            return seeds.draw_bits(context.seed, purpose, context.round, context.device or 0)

        with self.guarded(seed_of(method)), ExitStack() as watch:
            changed = []
            if self._memory:
                watch.enter_context(self._memory.generators_seeded(seed_of))
                changed = watch.enter_context(self._memory.watching(set()))
            returned = getattr(self.instance, method)(*arguments)
        if changed:
            self.refuse(
                f"{method} changes {changed[0].label}, which no checkpoint holds. {self._state_advice}"
            )
        return returned

    @contextmanager
    def guarded(self, seed: int) -> Iterator[None]:
        """Seeds the global generators for the part's code in the block, and names the part in its errors."""
        with explained(self._explain), GENERATOR_LOCK, seeded(seed):
            yield

    def _explain(self, error: BaseException) -> InputError:
        line = failing_line(error)
        return InputError(self.message(f"{line}: {summarise(error)}" if line else summarise(error)))
