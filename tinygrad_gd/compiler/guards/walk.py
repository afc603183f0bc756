"""Following the names that a step reads, from the step to the objects of its state.

The walk goes through a name only once some code has read that name. While a step is recorded, it is
told of each read just before it happens, so it sees the state as it was. Later walks take the same
reads in the same order, and so list the same state as the same facts.
"""

import builtins
import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...common.packages import OURS, is_users, package_of
from ...core.node import Node
from ...core.tensor import node_of
from ...core.views import is_hidden
from ...functions import Tensor
from ...ops import Array
from ..refusal import Refusal
from . import kinds
from .bytecode import ANY_MEMBER, ANY_NAME, COMPARISON, PRINTING, Read, names_in, nested_in
from .fingerprint import ABSENT, pin
from .state import Route, State, checksum
from .witness import Evidence, is_blind

_MOST_FACTS, _MOST_ARRAY_BYTES, _MOST_SETTINGS = 200_000, 2**24, 64
_IMPURE = "may have effects or randomness of its own"
_DO_IT_OUTSIDE = "Use it outside the step and pass the result in; for randomness, use tg.rand"

_FUNCTIONAL = f"{OURS}.nn.functional"

_BACKWARD = Read("our attribute", "hooks"), Read("our attribute", "after_backward"), ANY_NAME
_ANY_READER = "attribute", "our attribute"
_NAME = Read("attribute", "__name__")
_GRAD = Read("our attribute", "_grad"), Read("attribute", "_grad"), ANY_NAME

Routes = Iterator[tuple[Route, Any]]


class _Namespace(NamedTuple):
    """The attributes of an instance, a class or a module that the walk has reached."""

    route: Route
    entries: dict[str, Any]
    unfollowed: set[str]
    readers: tuple[str, ...]  # The kinds of read that lead into it.
    is_ours: bool = False


class _Unknown(Exception):
    """Something was reached whose behaviour cannot be seen: what it is, and what to do."""


class Walk:
    def __init__(self, roots: tuple[Any, ...], reads: dict[Read, Evidence]) -> None:
        self.state = State()
        self._fingerprint = self.state.fingerprint
        self._waiting: dict[Read, list[Callable[[], Routes]]] = defaultdict(list)
        self._having: dict[str, list[_Namespace]] = defaultdict(list)  # By an unfollowed name.
        self._stack: list[tuple[Route, Any]] = []
        self._comparables: list[Callable[[], Routes]] = []  # Into each SimpleNamespace.
        self._stack += [(Route("the step"), root) for root in (Tensor, *reversed(roots))]
        self._drain()
        for read, evidence in reads.items():
            self.follow(read, evidence)

    def follow(self, read: Read, evidence: Evidence) -> None:
        """Go wherever a read may lead."""
        if read.kind == "global":
            route = Route(read.name, evidence.line)
            space = evidence.owner if read.name in evidence.owner else vars(builtins)
            if space is not evidence.owner:
                self._fingerprint.watch_entry(evidence.owner, read.name)
            self._stack += self._entry(route, space, read.name)
        elif read.kind == "import":
            self._refuse(Refusal("imports", "Import at the top of the file", evidence.line))
        elif read.kind == "attribute" and read.name in kinds.IMPURE_METHODS:
            self._refuse(Refusal(f"calls {read.name}()", "Do that outside the step", evidence.line))
        self._learn(read, evidence)
        self._drain()
        self.state.facts_after.append(len(self.state.facts))

    def close(self) -> None:
        """What is still waiting refers to the walk, and in that cycle would keep tensors alive."""
        self._waiting.clear()
        self._comparables.clear()

    def _refuse(self, refusal: Refusal) -> None:
        self.state.refusal = self.state.refusal or refusal

    def _learn(self, read: Read, evidence: Evidence = Evidence()) -> None:  # noqa: B008
        self.state.reads.setdefault(read, evidence)
        for onward in self._waiting.pop(read, ()):
            self._stack += onward()
        for space in self._having.get(read.name, ()):
            if read.kind in space.readers:
                self._stack += self._attributes(space, [read.name])

    def _once(self, onward: Callable[[], Routes], *reads: Read) -> Routes:
        """Go on now if one of these reads has happened, or else when the first does."""
        if not self.state.reads.keys().isdisjoint(reads):
            return onward()
        pending = [onward]
        for read in reads:
            self._waiting[read].append(lambda: pending.pop()() if pending else iter(()))
        return iter(())

    def _drain(self) -> None:
        while self._stack and self.state.refusal is None:
            route, thing = self._stack.pop()
            try:
                self._stack += reversed(list(self._visit(route, thing)))
                if len(self.state.facts) + len(self._stack) > _MOST_FACTS:
                    raise _Unknown("holds too many objects to watch", "Make it a tensor")
            except _Unknown as unknown:
                what, remedy = unknown.args
                self._refuse(Refusal(f"uses {route.label}, which {what},", remedy, route.line))

    def _visit(self, route: Route, thing: Any) -> Routes:
        """Note the facts about one object, and yield what it leads to."""
        kind = type(thing)
        if kinds.is_atom(thing) or thing is ABSENT:
            self.state.note(route, *kinds.atom(thing))
        elif (parts := kinds.parts_of(thing)) is not None:
            self.state.note(route, kind, len(parts))
            yield from ((route, part) for part in parts)
        elif not self.state.is_new(route, thing):
            return
        elif issubclass(kind, Tensor):
            yield from self._tensor(route, thing)
        elif kind in (np.ndarray, np.memmap):
            self._array(route, thing)
        elif kind is types.FunctionType:
            yield from self._function(route, thing)
        elif kind is types.ModuleType:
            yield from self._module(route, thing)
        elif issubclass(kind, type):
            yield from self._class(route, thing)
        elif kinds.is_c_routine(thing):
            self._library_routine(route, thing)
        else:
            yield from self._instance(route, thing)

    def _tensor(self, route: Route, tensor: Tensor) -> Routes:
        array, node = tensor._array, node_of(tensor)
        if node is not None and not node.is_leaf:
            raise _Unknown("is part of a graph", "Store tensor.detach() instead")
        number = self.state.array_numbers.setdefault(id(array), len(self.state.arrays))
        self.state.arrays[number : number + 1] = [array]
        self.state.is_new(route, tensor._storage)
        self.state.storages.append((number, pin(tensor._storage)))
        strides = [step for step, n in zip(array.strides, array.shape) if n > 1]
        layout = array.shape, array.dtype, strides, array.flags.writeable
        self.state.note(route, number, *layout, is_hidden(tensor), node is None)
        self._fingerprint.watch_attributes(tensor, "_array", "_storage", "_node")
        self._fingerprint.watch_class(tensor)
        yield from self._once(lambda: self._grad(route, tensor), *_GRAD)
        if node is not None:
            yield from self._once(lambda: self._hooks(route, node), *_BACKWARD)
        yield from self._own_attributes(route, vars(tensor), vars(tensor))
        yield from self._slots(route, tensor)
        yield route, type(tensor)

    def _grad(self, route: Route, tensor: Tensor) -> Routes:
        self._fingerprint.watch_attributes(tensor, "_grad")
        yield route._replace(label=f"{route.label}.grad"), tensor._grad

    def _hooks(self, route: Route, node: Node) -> Routes:
        self._fingerprint.watch_attributes(node, "hooks", "after_backward")
        self.state.note(route, node.after_backward is None)
        yield route._replace(label=f"a hook on {route.label}"), node.hooks

    def _array(self, route: Route, array: Array) -> None:
        if array.nbytes > _MOST_ARRAY_BYTES or array.dtype.hasobject:
            raise _Unknown("is an array that cannot be watched", "Make it a tensor")
        self.state.raw.append(array)
        self.state.checksums.append(checksum(array))
        self.state.note(route, self.state.checksums[-1])

    def _library_routine(self, route: Route, routine: Any) -> None:
        if not kinds.is_pure(routine):
            raise _Unknown(_IMPURE, _DO_IT_OUTSIDE)
        self.state.note(route, id(routine), routine)
        if hasattr(routine, "__name__") and kinds.is_reflective(routine):
            self._learn(ANY_NAME)

    def _function(self, route: Route, function: types.FunctionType) -> Routes:
        """A function that did not run matters only for being that function."""
        code = function.__code__
        self.state.note(route, id(code), id(function.__globals__), code)
        ran = Read("code", owner=id(code))
        if not is_users(function):
            yield from self._once(lambda: self._library_function(route, function), ran)
            return
        self.state.code.update(map(id, nested_in(code)))
        yield from self._once(lambda: self._defaults(route, function), ran)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            yield from self._once(
                functools.partial(self._cell, route, name, cell), Read("cell", name)
            )
        yield from self._once(lambda: self._name_of(route, function), _NAME)
        yield from self._own_attributes(route, vars(function), vars(function))

    def _name_of(self, route: Route, thing: type | types.FunctionType) -> Routes:
        self._fingerprint.watch_name(thing)
        yield route, thing.__name__

    def _defaults(self, route: Route, function: types.FunctionType) -> Routes:
        self._fingerprint.watch_attributes(function, "__code__", "__defaults__", "__kwdefaults__")
        for defaults in function.__defaults__, function.__kwdefaults__:
            yield Route(f"a default of {function.__code__.co_name}", route.line), defaults

    def _cell(self, route: Route, name: str, cell: types.CellType) -> Routes:
        line = self.state.reads.get(Read("cell", name), Evidence(route.line)).line
        try:
            self._fingerprint.watch_attributes(cell, "cell_contents")
            yield Route(name, line), cell.cell_contents
        except ValueError:
            self._fingerprint.watch_contents(cell)
            yield Route(name, line), ABSENT

    def _library_function(self, route: Route, function: types.FunctionType) -> Routes:
        """It is trusted, but may have been handed the user's things, or have had them put in."""
        code = function.__code__
        if package_of(function) == OURS:
            for name in code.co_names:  # As in `F.linear`, which the user may replace.
                module = function.__globals__.get(name)
                if type(module) is types.ModuleType and module.__name__ == _FUNCTIONAL:
                    yield Route(name, route.line), module
        elif not kinds.is_pure(function):
            self._refuse(
                Refusal(f"uses {route.label}, which {_IMPURE},", _DO_IT_OUTSIDE, route.line)
            )
        elif "." in code.co_qualname:  # A method, which reads its instance.
            for name in names_in(code):
                reflects = name in ("getattr", "vars", "__dict__")
                self._learn(ANY_NAME if reflects else Read("our attribute", name))
        elif kinds.is_reflective(function):
            self._learn(ANY_NAME)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != "__class__":
                yield from self._cell(route, name, cell)

    def _module(self, route: Route, module: types.ModuleType) -> Routes:
        space = vars(module)
        self.state.note(route, id(module), module)
        if is_users(module):
            yield from self._own_attributes(route, space, space)
            yield from self._entry(route, space, "__getattr__")
            return
        self._fingerprint.watch_size(space)
        readers = _ANY_READER if module.__name__ == _FUNCTIONAL else ("attribute",)
        yield from self._open(route, space, space, readers, package_of(module) == OURS)[1]
        yield from self._once(lambda: self._whole_module(route, module), ANY_NAME)

    def _whole_module(self, route: Route, module: types.ModuleType) -> Routes:
        """A library has too much in it to follow, but any of it could be replaced."""
        if not kinds.is_pure(module) or module is builtins:
            self._refuse(
                Refusal(f"uses {route.label}, which {_IMPURE},", _DO_IT_OUTSIDE, route.line)
            )
        self._fingerprint.watch_values(vars(module))
        self.state.note(route, *map(id, vars(module).values()), [*vars(module).values()])
        return iter(())

    def _class(self, route: Route, cls: type) -> Routes:
        self.state.note(route, id(cls), cls)
        if kinds.is_written_in_c(cls):
            self._library_routine(route, cls)
            return
        space, own = kinds.namespace_of(cls), Route(cls.__name__, route.line)
        is_ours = package_of(cls) == OURS
        opened, routes = self._open(own, space, space, is_ours=is_ours)
        yield from routes
        for name in [
            name for name in space if name.startswith("__")
        ]:  # Python calls these unnamed.
            if kinds.is_library_function(member := space[name]):
                ran = Read("code", owner=id(member.__code__))
                yield from self._once(functools.partial(self._attributes, opened, [name]), ran)
            elif callable(member) or type(member) is classmethod:
                yield from self._attributes(opened, [name])
        if is_ours:
            self._fingerprint.watch_size(space)
        elif is_users(cls):
            self._fingerprint.watch_items(space.keys())
            self._fingerprint.watch_attributes(cls, "__bases__")
            yield from self._once(lambda: self._name_of(route, cls), _NAME)
            named = [name for name in space if not name.startswith(("__", "_abc_"))]
            yield from self._once(lambda: self._attributes(opened, named), ANY_NAME)
        for other in *cls.__bases__, type(cls):
            if other not in (object, type) and (
                not is_ours or package_of(other) == OURS or is_users(other)
            ):
                yield route, other

    def _instance(self, route: Route, thing: Any) -> Routes:
        kind = type(thing)
        if kinds.hides_state(kind):
            raise _Unknown(_IMPURE, _DO_IT_OUTSIDE)
        foundation = next((x for x in kind.__mro__ if kinds.is_written_in_c(x)), object)
        if foundation in kinds.MAPPINGS:
            yield from self._mapping(route, thing, foundation)
        elif foundation in kinds.SEQUENCES:
            yield from self._sequence(route, thing, foundation)
        elif foundation in kinds.SCALARS:
            self.state.note(route, foundation.__repr__(thing))
        if foundation in (*kinds.MAPPINGS, *kinds.SEQUENCES) and package_of(kind) == OURS:
            return  # Our containers are only their items.
        if (kind.__dictoffset__ and kind is not foundation) or kind is types.SimpleNamespace:
            space = object.__getattribute__(thing, "__dict__")
            self._fingerprint.watch_dict(thing, space)
            yield from self._own_attributes(route, space, dict.keys(space))
            if foundation is types.SimpleNamespace:
                yield from self._comparable(route, space)
        if kind is not foundation:
            self._fingerprint.watch_class(thing)
            yield from self._slots(route, thing)
            yield route, kind

    def _mapping(self, route: Route, items: Any, foundation: Any) -> Routes:
        number = self.state.numbers[id(items)]
        route = route._replace(containers=(*route.containers, number))
        keys = foundation.keys(items)
        self.state.note(route, len(keys))
        self._fingerprint.watch_items(keys)
        has_settings = len(keys) <= _MOST_SETTINGS and any(
            map(kinds.is_setting, dict.values(items))
        )
        if not has_settings:
            self._fingerprint.watch_values(items)
        for key in keys:
            item, is_named = dict.__getitem__(items, key), type(key) is str
            onward = route._replace(label=f"{route.label}[{key!r}]") if is_named else route
            yield route, key
            if has_settings and is_named and kinds.is_setting(item):
                self.state.settings[number, key] = item
                self.state.setting_routes[number, key] = onward
                yield onward, "a setting"
            elif has_settings:
                yield from self._entry(onward, items, key)
            else:
                yield onward, item
        if foundation is defaultdict:
            yield route, vars(defaultdict)["default_factory"].__get__(items)

    def _sequence(self, route: Route, items: Any, foundation: Any) -> Routes:
        route = route._replace(containers=(*route.containers, self.state.numbers[id(items)]))
        self.state.note(route, foundation.__len__(items))
        if type(items) is list:
            self._fingerprint.watch_items(items)
        elif foundation not in (tuple, frozenset):
            self._fingerprint.watch_contents(items)
        return ((route, item) for item in foundation.__iter__(items))

    def _comparable(self, route: Route, space: dict[str, Any]) -> Routes:
        """A SimpleNamespace prints, and compares with another, in C: that reads every attribute."""
        atoms = {name for name, value in space.items() if kinds.is_atom(value)}
        onward = functools.partial(
            self._attributes, _Namespace(route, space, atoms, ()), sorted(atoms)
        )
        yield from self._once(onward, PRINTING)
        self._comparables.append(onward)
        count = len(self._comparables)
        for other in self._comparables[0 if count == 2 else -1 :] if count > 1 else ():
            yield from self._once(other, COMPARISON)

    def _slots(self, route: Route, thing: object) -> Routes:
        def slot(name: str, field: Any) -> Routes:
            self._fingerprint.watch_contents(thing)
            try:
                yield self._through(route, name), field.__get__(thing)
            except AttributeError:
                yield self._through(route, name), ABSENT

        for base in type(thing).__mro__:
            is_known = base is Tensor or kinds.is_written_in_c(base)
            space = {} if is_known else kinds.namespace_of(base)
            for name, field in space.items() if "__slots__" in space else ():
                if type(field) is types.MemberDescriptorType:
                    reads = Read("attribute", name), Read("our attribute", name), ANY_NAME
                    yield from self._once(functools.partial(slot, name, field), *reads)

    def _open(
        self,
        route: Route,
        entries: dict[str, Any],
        names: Iterable[str],
        readers: tuple[str, ...] = _ANY_READER,
        is_ours: bool = False,
    ) -> tuple[_Namespace, Routes]:
        """Follow the names that have been read, and keep the others for when they are."""
        space, read = _Namespace(route, entries, set(names), readers, is_ours), []
        known = self.state.reads
        for name in space.unfollowed:
            if (readers[0], name, 0) in known or (readers[-1], name, 0) in known:
                read.append(name)
            else:
                self._having[name].append(space)
        return space, self._attributes(space, sorted(read))

    def _own_attributes(self, route: Route, entries: Any, names: Iterable[Any]) -> Routes:
        """Open the namespace of something that the user made."""
        self._fingerprint.watch_items(dict.keys(entries))
        space, routes = self._open(route, entries, (name for name in names if type(name) is str))
        yield from routes
        rest = sorted(name for name in space.unfollowed if not name.startswith("__"))
        layers = [x for x in rest if kinds.could_be_member(dict.get(entries, x))]
        yield from self._once(lambda: self._attributes(space, rest), ANY_NAME)
        yield from self._once(lambda: self._attributes(space, layers), ANY_MEMBER)

    def _attributes(self, space: _Namespace, names: list[str]) -> Routes:
        for name in names:
            if name in space.unfollowed:
                space.unfollowed.remove(name)
                onward = functools.partial(self._attribute, space, name)
                member = dict.get(space.entries, name)
                if not (space.is_ours and kinds.is_as_shipped(member)):
                    yield from onward()
                elif (
                    type(member) is types.FunctionType
                ):  # Of ours, only those that run are watched.
                    yield from self._once(onward, Read("code", owner=id(member.__code__)))

    def _attribute(self, space: _Namespace, name: str) -> Routes:
        route = self._through(space.route, name)
        self.state.note(route, route.label)
        member: Any = dict.get(space.entries, name)
        if space.is_ours and kinds.is_library_function(member) and is_blind(member):
            self._fingerprint.watch_entry(space.entries, name)
            self.state.note(route, id(member), member)
        else:
            yield from self._entry(route, space.entries, name)

    def _through(self, route: Route, name: str) -> Route:
        line = self.state.reads.get(Read("attribute", name), Evidence(route.line)).line
        return Route(f"{route.label}.{name}", line, name)

    def _entry(self, route: Route, space: dict[Any, Any], name: Any) -> Routes:
        self._fingerprint.watch_entry(space, name)
        yield route, dict.get(space, name, ABSENT)


def state_of(roots: tuple[Any, ...], reads: dict[Read, Evidence]) -> State:
    walk = Walk(roots, reads)
    walk.close()
    return walk.state
