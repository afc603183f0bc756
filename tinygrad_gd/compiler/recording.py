"""One traced call: its program, and when replaying it is right."""

import sys
from collections.abc import Callable
from typing import Any

from ..core.modes import enable_grad
from ..core.storage import Storage
from ..core.tensor import node_of
from ..functions import Tensor
from ..ops import Array
from .cpu import backends
from .cpu.replay import Replay, Workspace
from .graph_replay import GraphReplay
from .guards.arguments import Arguments
from .guards.kinds import atom
from .guards.memory import can_write
from .guards.state import Setting, State
from .halves import Halves, NeedsPython, SplittingTrace, trace_backward
from .passes.plan import Plan
from .results import ResultPlanner, outputs_at
from .tracing.program import Program


class Recording:
    """What a step did between two states with the same facts, and what it `returned`."""

    def __init__(
        self,
        trace: SplittingTrace,
        before: State,
        after: State,
        tensors: list[Tensor],
        returned: Any,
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
        self.results, self.refusal = planner.results, trace.refusal
        self.graph: GraphReplay | None = None
        self.program: Program | None = None
        self.python_because: str | None = None  # Such calls run as Python, and no warning is due.
        try:
            self._plan(trace, planner, after, tensors, returned)
        except NeedsPython as reason:
            self.python_because = str(reason)
        self._written: set[int] = set()
        self.plan: Plan | None = None
        self.replay: Replay | None = None
        self._state: State | None = None
        self.tables: list[Array] = []
        self._given: list[Array] = []

    def _plan(
        self,
        trace: SplittingTrace,
        planner: ResultPlanner,
        state: State,
        tensors: list[Tensor],
        returned: Any,
    ) -> None:
        nodes = [node for x in tensors if (node := node_of(x))]
        if trace.ran_backward and any(not x.is_leaf or x.hooks or x.after_backward for x in nodes):
            raise NeedsPython("its gradients go on through an argument")
        if self.refusal or not planner.outputs:
            self.program = trace.finish(planner.arrays, state.arrays, state.raw)
            self.refusal = trace.refusal
            return
        if self._renewed or self.results.effects or self.settings:
            raise NeedsPython(
                "it returns a graph, and also stores tensors or changes its arguments"
            )
        self.places = planner.places_of_outputs(returned)
        objects = enumerate(pin.thing for pin in state.objects)
        inputs = {~n: x for n, x in objects if issubclass(type(x), Tensor)} | dict(
            enumerate(tensors)
        )
        outline, grads = trace_backward(trace, planner.outputs, inputs)
        whole = trace.finish([*planner.arrays, *grads], state.arrays, state.raw)
        self.refusal = trace.refusal
        if whole is not None:
            halves = Halves(whole, len(grads), len(tensors), len(state.arrays))
            self.graph, self.program = GraphReplay(halves, outline, self.constants), halves.forward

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

    def attach(self, state: State, tables: list[Array], workspace: Workspace) -> bool:
        """Make the replay work on a state that fits, unless its memory must not be written."""
        assert self.program is not None
        if state is not self._state or tables is not self.tables:
            self._written = {old.args[0].number for old, _ in self.program.stores}
            written = [state.arrays[number] for number in self._written]
            others = [x for number, x in enumerate(state.arrays) if number not in self._written]
            if not can_write(written, [*others, *state.raw, *tables]):
                return False
            given = [*state.arrays, *tables]
            saved = self.graph.halves.saved if self.graph else slice(0)
            self.plan = self.plan or backends.plan_for(self.program, saved)
            if self.graph is not None:
                self.backend = self.graph.attach(self.plan, state)
            elif self.replay is None or list(map(id, given)) != list(map(id, self._given)):
                self.replay = backends.bind(
                    self.plan, state.arrays, self.constants, tables, workspace
                )
                self.backend = self.replay.backend
            self._state, self.tables, self._given = state, tables, given
            self._written_arrays = written
            self._storages = [x for number, x in state.storages if number in self._written]
            self._storage_ids = {id(storage.thing) for storage in self._storages}
            # The pin is one more reference to each, and counting makes another.
            self._reused = [(state.objects[n], state.references[n] + 2) for n in self._renewed]
            self._reused_storages = [x for x, _ in self._reused if type(x.thing) is Storage]
        if self.replay is not None:
            self.replay.load_settings([state.settings[setting] for setting in self.settings])
        return True

    def would_overwrite(self) -> bool:
        """Say whether the user has kept something, such as a `.grad`, that a replay would reuse."""
        for pin, count in self._reused:
            if sys.getrefcount(pin.thing) != count:
                return True
        for storage in self._reused_storages:  # noqa: SIM110 (a generator is slower)
            if storage.thing.exported:
                return True
        return False

    def suits(self, arguments: Arguments) -> bool:
        """Say whether the arguments are as separate, from the state and each other, as it needs."""
        for storage in arguments.storages:
            if id(storage) in self._storage_ids:
                return False
            # Two storages can share memory only by way of NumPy.
            may_share = storage.exported and any(x.thing.exported for x in self._storages)
            if may_share and not can_write(self._written_arrays, arguments.arrays):
                return False
        if not self.results.effects:
            return True
        changed = {i for i, values, _, _ in self.results.effects if values is not None}
        assert self._state is not None
        arrays = {id(arguments.arrays[i]): arguments.arrays[i] for i in changed}
        others = [x for i, x in enumerate(arguments.arrays) if i not in changed]
        return can_write(list(arrays.values()), [*others, *self._given, *self._state.raw])

    def count_writes(self) -> None:
        """Let any graph that has saved a part of the state know that it is being overwritten."""
        for storage in self._storages:
            storage.thing.version += 1

    def run_forward(self, tensors: list[Tensor], call_again: Callable[[], Any]) -> Any:
        """Replay a call that returns a graph."""
        assert self.graph is not None and self._state is not None

        def rerun() -> list[Tensor]:
            self.python_because = "its graph was differentiated twice, or looked into"
            with enable_grad():
                return outputs_at(call_again(), self.places)

        self.count_writes()
        return self.results.deliver(tensors, *self.graph.run(tensors, rerun), self._state)

    def run(self, arguments: Arguments) -> Any:
        """Replay the step once, and return what it returns. It is done wholly or not at all."""
        replay, state = self.replay, self._state
        assert replay is not None and state is not None
        self.count_writes()
        results, replay.completed[0] = replay.next_results(), 0
        try:
            replay.run_once(arguments.arrays, results)
            return self.results.deliver(arguments.tensors, results, [], state)
        except BaseException:
            if replay.completed[0]:  # A signal handler raised, just after the program had ended.
                self.results.deliver(arguments.tensors, results, [], state)
            raise
