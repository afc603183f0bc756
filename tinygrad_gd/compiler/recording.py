"""One traced call: its program, and when replaying it is right."""

from typing import Any

from ..core.storage import Storage
from ..core.tensor import array_of, storage_of
from ..functions import Tensor
from ..ops import Array
from .cpu import backends
from .cpu.replay import Replay
from .guards.fingerprint import Pin, reference_counts
from .guards.kinds import atom
from .guards.memory import can_write
from .guards.state import Setting, State
from .passes.plan import Plan
from .results import ResultPlanner
from .tracing.trace import Trace


class Recording:
    """What a step did between two states with the same facts, and what it `returned`."""

    def __init__(
        self, trace: Trace, before: State, after: State, tensors: list[Tensor], returned: Any
    ) -> None:
        self.constants, self.settings = trace.constants, trace.settings
        self._reads, self._facts = len(after.facts_after), after.facts.copy()
        self._varying = set(filter(after.may_vary, self.settings))
        self._values = {name: self._essence(name, x) for name, x in after.settings.items()}
        # Where the step makes a new tensor or new memory each time, a replay reuses the last one.
        pairs = enumerate(zip(before.objects, after.objects))
        self._renewed = [number for number, (old, new) in pairs if old is not new]
        for number in self._renewed:
            if not isinstance(after.objects[number].thing, Tensor | Storage | tuple):
                route = after.route_to(number)
                deed = f"makes a new {type(after.objects[number].thing).__name__} for {route.label}"
                trace.refuse(deed, "Return it, or change the old one in place", route.line)
        planner = ResultPlanner(trace, after, tensors, returned)
        self.results, self.is_differentiable = planner.results, planner.is_differentiable
        self.program = trace.finish(planner.arrays, after.arrays, after.raw)
        stores = self.program.stores if self.program else []
        self._written = {old.args[0].number for old, _ in stores}
        self.plan: Plan | None = None
        self.replay: Replay | None = None
        self._state: State | None = None
        self.tables: list[Array] = []
        self._given: list[Array] = []

    def _essence(self, setting: Setting, value: Any) -> Any:
        """Of a setting that a replay reads afresh, it matters only whether it is zero."""
        if setting not in self._varying:
            return atom(value)
        return tuple(map(bool, value)) if type(value) is tuple else bool(value)

    def fits(self, state: State) -> bool:
        """A state that follows more reads has more facts, and lists them after the ones here."""
        if state is not self._state:
            if len(state.facts_after) < self._reads:
                return False
            if state.facts[: state.facts_after[self._reads - 1]] != self._facts:
                return False
        return all(self._essence(x, state.settings[x]) == old for x, old in self._values.items())

    def attach(self, state: State, tables: list[Array]) -> Replay | None:
        """Make the replay work on a state that fits, unless its memory must not be written."""
        assert self.program is not None
        if state is not self._state or tables is not self.tables or self.replay is None:
            written = [state.arrays[number] for number in self._written]
            others = [x for number, x in enumerate(state.arrays) if number not in self._written]
            if not can_write(written, [*others, *state.raw, *tables]):
                return None
            given = [*state.arrays, *tables]
            if self.replay is None or list(map(id, given)) != list(map(id, self._given)):
                self.plan = self.plan or backends.plan_for(self.program)
                self.replay = backends.bind(self.plan, state.arrays, self.constants, tables)
            self._state, self.tables, self._given = state, tables, given
            self._written_arrays = written
            self._storages = [x for number, x in state.storages if number in self._written]
            self._storage_ids = {id(storage.thing) for storage in self._storages}
            self._reused: list[Pin] = [state.objects[number] for number in self._renewed]
            self._reused_storages = [x for x in self._reused if type(x.thing) is Storage]
            self._counts = [state.references[number] + 2 for number in self._renewed]
        self.replay.load_settings([state.settings[setting] for setting in self.settings])
        return self.replay

    def would_overwrite(self) -> bool:
        """Say whether the user has kept something, such as a `.grad`, that a replay would reuse."""
        if reference_counts(self._reused) != self._counts:
            return True
        for storage in self._reused_storages:  # noqa: SIM110 (a generator is slower)
            if storage.thing.exported:
                return True
        return False

    def suits(self, tensors: list[Tensor]) -> bool:
        """Say whether the arguments are as separate, from the state and each other, as it needs."""
        for x in tensors:
            if id(storage_of(x)) in self._storage_ids:
                return False
            # Two storages can share memory only by way of NumPy.
            may_share = storage_of(x).exported and any(y.thing.exported for y in self._storages)
            if may_share and not can_write(self._written_arrays, [array_of(x)]):
                return False
        changed = {i for i, values, _, _ in self.results.effects if values is not None}
        if not changed:
            return True
        assert self._state is not None
        arrays = {id(array_of(tensors[i])): array_of(tensors[i]) for i in changed}
        others = [array_of(x) for i, x in enumerate(tensors) if i not in changed]
        return can_write(list(arrays.values()), [*others, *self._given, *self._state.raw])

    def count_writes(self) -> None:
        """Let any graph that has saved a part of the state know that it is being overwritten."""
        for storage in self._storages:
            storage.thing.version += 1

    def run(self, tensors: list[Tensor]) -> Any:
        """Replay the step once, and return what it returns. It is done wholly or not at all."""
        replay: Any = self.replay
        state: Any = self._state
        self.count_writes()
        replay.completed[0] = 0
        try:
            replay.run_once([array_of(x) for x in tensors])
            return self.results.deliver(tensors, replay.results, state)
        except BaseException:
            if replay.completed[0]:  # A signal handler raised, just after the program had ended.
                self.results.deliver(tensors, replay.results, state)
            raise
