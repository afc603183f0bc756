"""Writing LLVM's intermediate representation as text: loops, vectors and NumPy's arithmetic."""

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]

# NumPy function: (instruction on floats, on integers, on truth values). Each rounds as NumPy does.
_INSTRUCTIONS: dict[Any, tuple[str | None, str | None, str | None]] = {
    np.add: ("fadd", "add", "or"),
    np.subtract: ("fsub", "sub", None),
    np.multiply: ("fmul", "mul", "and"),
    np.divide: ("fdiv", None, None),
    np.bitwise_and: (None, "and", "and"),
    np.bitwise_or: (None, "or", "or"),
    np.bitwise_xor: (None, "xor", "xor"),
    np.equal: ("fcmp oeq", "icmp eq", "icmp eq"),
    np.not_equal: ("fcmp une", "icmp ne", "icmp ne"),
    np.less: ("fcmp olt", "icmp {sign}lt", "icmp ult"),
    np.less_equal: ("fcmp ole", "icmp {sign}le", "icmp ule"),
    np.greater: ("fcmp ogt", "icmp {sign}gt", "icmp ugt"),
    np.greater_equal: ("fcmp oge", "icmp {sign}ge", "icmp uge"),
}
_INTRINSICS: dict[Any, str] = {
    np.sqrt: "sqrt", np.absolute: "fabs", np.floor: "floor", np.ceil: "ceil", np.trunc: "trunc",
}  # fmt: skip
_LOGICAL = {
    np.logical_and: np.bitwise_and, np.logical_or: np.bitwise_or, np.logical_xor: np.bitwise_xor,
    np.logical_not: np.invert,
}  # fmt: skip
_ON_FLOATS = np.negative, np.isnan, np.isfinite, np.isinf, np.square, np.reciprocal, np.sign
# The C library's functions take one element at a time.
C_FUNCTIONS: dict[Any, str] = {np.sin: "sin", np.cos: "cos", np.power: "pow"}


def _instruction(op: Any, dtype: DType) -> str | None:
    template = _INSTRUCTIONS.get(op, (None,) * 3)[{"f": 0, "b": 2}.get(dtype.kind, 1)]
    return template and template.format(sign="s" if dtype.kind == "i" else "u")


def can_emit(op: Any, operand: DType, result: DType) -> bool:
    if op is np.astype:  # LLVM leaves it undefined what integer an oversized float becomes.
        return not (operand.kind == "f" and result.kind in "iu")
    if op in (*_INTRINSICS, *C_FUNCTIONS, *_ON_FLOATS):
        return operand.kind == "f"
    on_anything = np.where, np.maximum, np.minimum, np.invert, *_LOGICAL
    return op in on_anything or bool(_instruction(op, operand))


def element_type(dtype: DType, stored: bool = False) -> str:
    if dtype.kind == "f":
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype.kind == "b" and not stored else f"i{8 * dtype.itemsize}"


class Vector(NamedTuple):
    name: str
    dtype: DType
    lanes: int

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {element_type(self.dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(number: Any, dtype: DType, lanes: int) -> Vector:
    text = f"0x{struct.pack('>d', number).hex()}" if dtype.kind == "f" else str(int(number))
    return Vector(f"splat ({element_type(dtype)} {text})", dtype, lanes)


BOOL, BYTE = np.dtype(bool), np.dtype(np.uint8)


class Builder:
    """The body of one function. An instruction that is already in reach is not written again."""

    def __init__(self, inlined: bool = False, masks_stores: bool = False) -> None:
        # Masked accesses and hidden pointers are fast, but keep small buffers out of registers.
        self.inlined = inlined
        self.masks_stores = masks_stores  # Without AVX-512, they are slower than several stores.
        self.locals = ["entry:"]
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self.known: dict[str, str] = {}
        self._loaded: list[str] = []
        self._numbers = itertools.count()
        # For each open loop, by its turn: the pointers that it moves, by (type, start, step).
        self._moving: dict[str, dict[tuple[str, str, int], str]] = {}

    def fresh(self) -> str:
        return f"n{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str, reuse: bool = True) -> str:
        if not (reuse and instruction in self.known):
            self.known[instruction] = f"%{self.fresh()}"
            self.do(f"{self.known[instruction]} = {instruction}")
        return self.known[instruction]

    def local(self, kind: str) -> str:
        """Return a pointer to memory on the stack, which LLVM turns into registers if it can."""
        name = f"%{self.fresh()}"
        self.locals.append(f"{name} = alloca {kind}")
        return name

    def on_stack(self, x: Vector) -> str:
        """Return a pointer to a copy of a vector."""
        pointer = self.local(f"<{x.lanes} x {element_type(x.dtype, stored=True)}>")
        self.store(pointer, x)
        return pointer

    def offset(self, kind: str, pointer: str, count: int | str) -> str:
        return self.let(f"getelementptr {kind}, ptr {pointer}, i64 {count}") if count else pointer

    def moving(self, kind: str, pointer: str, steps: dict[str, int]) -> str:
        """Return a pointer that moves by so many elements with each turn of some open loops."""
        for turn, pointers in self._moving.items():
            if step := steps.get(turn):
                pointer = pointers.setdefault((kind, pointer, step), f"%{self.fresh()}")
        return pointer

    def smaller(self, a: str, b: int | str) -> str:
        return self.let(self.call("i64", "llvm.umin.i64", f"i64 {a}", f"i64 {b}"))

    def begin(self, block: str) -> None:
        self.do(f"{block}:")
        self.block = block

    def call(self, returns: str, function: str, *args: Any) -> str:
        """Return the text of a call, whose arguments are each a type and then a name."""
        types = [arg.type if isinstance(arg, Vector) else arg.split()[0] for arg in args]
        self.declarations[f"declare {returns} @{function}({', '.join(types)})"] = None
        return f"call {returns} @{function}({', '.join(map(str, args))})"

    def loop(
        self,
        count: int | str,
        body: Callable[[str, list[Vector]], Sequence[Vector] | None],
        carried: Sequence[Vector] = (),
    ) -> list[Vector]:
        """Run `body(turn, carried)` at least once. It returns what the next turn starts from."""
        if count == 1:
            return list(body("0", list(carried)) or ())
        before, head, after, outer = self.block, self.fresh(), self.fresh(), self.known.copy()
        self.do(f"br label %{head}")
        self.begin(head)
        position, turn = len(self.lines), f"%{self.fresh()}"
        current = [vector._replace(name=f"%{self.fresh()}") for vector in carried]
        self._moving[turn] = {}
        results = list(body(turn, current.copy()) or ())
        following = self.let(f"add nuw nsw i64 {turn}, 1")
        phis = [(turn, "i64", "0", following)]
        for (kind, start, step), name in self._moving.pop(turn).items():
            phis.append((name, "ptr", start, self._hidden(self.offset(kind, name, step))))
        self.do(
            f"br i1 {self.let(f'icmp eq i64 {following}, {count}')}, label %{after}, label %{head}"
        )
        phis += [(c.name, c.type, i.name, r.name) for c, i, r in zip(current, carried, results)]
        self.lines[position:position] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self.block}]"
            for name, kind, first, later in phis
        ]
        self.begin(after)
        self.known = outer
        return results

    def _hidden(self, pointer: str) -> str:
        """Hide how a pointer moves, or LLVM spends a fifth of its time seeking a better way."""
        if self.inlined:
            return pointer
        return self.let(self.call("ptr", "llvm.launder.invariant.group.p0", f"ptr {pointer}"))

    def leave_unless(self, condition: str, result: str) -> None:
        onward, out = self.fresh(), self.fresh()
        self.do(f"br i1 {condition}, label %{onward}, label %{out}")
        self.begin(out)
        self.do(f"ret i64 {result}")
        self.begin(onward)

    def unless_any(self, mask: Vector, usual: Vector, rare: Callable[[], Vector]) -> Vector:
        """Return `rare()` in the mask's lanes. It is computed only if there are any."""
        before, aside, after, outer = self.block, self.fresh(), self.fresh(), self.known.copy()
        some = self.let(self.call("i1", f"llvm.vector.reduce.or.v{mask.lanes}i1", mask))
        self.do(f"br i1 {some}, label %{aside}, label %{after}")
        self.begin(aside)
        mixed = self.apply(np.where, [mask, rare(), usual], usual.dtype)
        self.do(f"br label %{after}")
        choices = f"[{usual.name}, %{before}], [{mixed.name}, %{self.block}]"
        self.begin(after)
        self.known = outer
        return usual._replace(name=self.let(f"phi {usual.type} {choices}"))

    def shuffle(self, a: Vector, lanes: Sequence[int], b: Vector | None = None) -> Vector:
        """Pick lanes from a, or beyond its length from b."""
        if list(lanes) == list(range(a.lanes)):
            return a
        picks = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        other = b or a._replace(name="poison")
        return Vector(self.let(f"shufflevector {a}, {other}, {picks}"), a.dtype, len(lanes))

    def concatenate(self, parts: Sequence[Vector]) -> Vector:
        """Join vectors of one length, whose number is a power of two."""
        if len(parts) == 1:
            return parts[0]
        a, b = (
            self.concatenate(parts[: len(parts) // 2]),
            self.concatenate(parts[len(parts) // 2 :]),
        )
        return self.shuffle(a, range(2 * a.lanes), b)

    def prefetch(self, pointer: str, level: int = 2) -> None:
        """Ask for a line to be brought into the first or second cache. Any address is harmless."""
        hints = "i32 0", f"i32 {4 - level}", "i32 1"  # To be read, how near, and as data.
        self.do(self.call("void", "llvm.prefetch.p0", f"ptr {pointer}", *hints))

    def widen(self, x: Vector, lanes: int, filler: Any) -> Vector:
        picks = [min(lane, x.lanes) for lane in range(lanes)]
        return self.shuffle(x, picks, constant(filler, x.dtype, x.lanes))

    def lane(self, x: Vector, index: int) -> str:
        return self.let(f"extractelement {x}, i32 {index}")

    def join(self, scalars: Sequence[str], dtype: DType) -> Vector:
        x = Vector("poison", dtype, len(scalars))
        for index, scalar in enumerate(scalars):
            text = f"insertelement {x}, {element_type(dtype)} {scalar}, i32 {index}"
            x = x._replace(name=self.let(text))
        return x

    def load(self, pointer: str, dtype: DType, lanes: int, stride: int = 1) -> Vector:
        if dtype.kind == "b":
            return self.cast(self.load(pointer, BYTE, lanes, stride), dtype)
        wide, mask = _spread(dtype, lanes, stride, not self.inlined)
        if mask is None:
            text = f"load {wide.type}, ptr {pointer}, align {dtype.itemsize}"
        else:
            args = f"ptr {pointer}", f"i32 {dtype.itemsize}", mask, constant(0, dtype, wide.lanes)
            text = self.call(wide.type, f"llvm.masked.load.{_suffix(wide)}.p0", *args)
        self._loaded.append(text)
        return self.shuffle(wide._replace(name=self.let(text)), range(0, lanes * stride, stride))

    def forget_loads(self) -> None:
        """Memory has changed, so what was loaded earlier no longer stands."""
        while self._loaded:
            self.known.pop(self._loaded.pop(), None)

    def store(self, pointer: str, x: Vector, stride: int = 1) -> None:
        x = self.cast(x, BYTE) if x.dtype.kind == "b" else x
        wide, mask = _spread(x.dtype, x.lanes, stride, self.masks_stores and not self.inlined)
        if mask is None:
            self.do(f"store {x}, ptr {pointer}, align {x.dtype.itemsize}")
        else:
            wide = self.shuffle(x, [min(lane // stride, x.lanes - 1) for lane in range(wide.lanes)])
            args = wide, f"ptr {pointer}", f"i32 {x.dtype.itemsize}", mask
            self.do(self.call("void", f"llvm.masked.store.{_suffix(wide)}.p0", *args))

    def cast(self, x: Vector, dtype: DType) -> Vector:
        old, result = x.dtype, x._replace(dtype=dtype)
        if dtype.kind == "b" and old.kind != "b":
            return self.apply(np.not_equal, [x, constant(0, old, x.lanes)], dtype)
        if result.type == x.type:
            return result
        if dtype.kind == "f":
            wider = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
            how = {"f": wider, "i": "sitofp"}.get(old.kind, "uitofp")
        else:
            how = (
                "trunc" if dtype.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
            )
        return result._replace(name=self.let(f"{how} {x} to {result.type}"))

    def multiply_add(self, a: Vector, b: Vector, c: Vector) -> Vector:
        """Return a·b + c with one rounding. In a user's formula, a·a − a·a would then not be 0."""
        text = self.call(a.type, f"llvm.fmuladd.{_suffix(a)}", a, b, c)
        return a._replace(name=self.let(text))

    def apply(self, op: Any, args: Sequence[Vector], dtype: DType) -> Vector:
        """Compute a NumPy function for which `can_emit` holds."""
        x, y = args[0], args[-1]
        if op is np.astype:
            return self.cast(x, dtype)
        if op in (np.maximum, np.minimum):
            first = self.apply(np.greater if op is np.maximum else np.less, args, BOOL)
            if dtype.kind == "f":  # NaN wins, on either side.
                first = self.apply(np.bitwise_or, [first, self.apply(np.isnan, [x], BOOL)], BOOL)
            return self.apply(np.where, [first, x, y], dtype)
        if op in (np.isfinite, np.isinf):
            pair = [self.apply(np.absolute, args, x.dtype), constant(np.inf, x.dtype, x.lanes)]
            return self.apply(np.equal if op is np.isinf else np.less, pair, dtype)
        if op in _LOGICAL:
            return self.apply(_LOGICAL[op], [self.cast(arg, BOOL) for arg in args], dtype)
        if op is np.square:
            return self.apply(np.multiply, [x, x], dtype)
        if op is np.reciprocal:
            return self.apply(np.divide, [constant(1, dtype, x.lanes), x], dtype)
        if op is np.sign:
            pair = [x, constant(0, dtype, x.lanes)]
            sides = [self.cast(self.apply(f, pair, BOOL), dtype) for f in (np.greater, np.less)]
            sign = self.apply(np.subtract, sides, dtype)
            return self.apply(np.where, [self.apply(np.isnan, [x], BOOL), x, sign], dtype)
        if op in C_FUNCTIONS:
            scalar, name = element_type(dtype), C_FUNCTIONS[op] + "f" * (dtype.itemsize == 4)
            lanes = [[f"{scalar} {self.lane(a, i)}" for a in args] for i in range(x.lanes)]
            calls = [self.call(scalar, name, *lane) + " memory(none) nounwind" for lane in lanes]
            return self.join([self.let(call) for call in calls], dtype)
        if op in _INTRINSICS:
            text = self.call(x.type, f"llvm.{_INTRINSICS[op]}.{_suffix(x)}", x)
        elif op is np.where:
            text = f"select {x}, {args[1]}, {y}"
        elif op is np.negative:
            text = f"fneg {x}"
        elif op is np.invert:
            text = f"xor {x}, {constant(-1, dtype, x.lanes).name}"
        else:
            how = "fcmp uno" if op is np.isnan else _instruction(op, x.dtype)
            text = f"{how} {x}, {y.name}"
        return Vector(self.let(text), dtype, x.lanes)


class Module:
    """Some functions, which may use the processor's widest vectors."""

    def __init__(self, vector_bytes: int, *preamble: str) -> None:
        width = f'"min-legal-vector-width"="{8 * vector_bytes}"'
        self.declarations = dict.fromkeys([*preamble, f"attributes #0 = {{ nounwind {width} }}"])
        self.lines: list[str] = []

    def define(self, header: str, code: Builder, end: str = "ret void", how: str = "") -> None:
        self.declarations |= code.declarations
        self.lines += [f"define {header} #0 {how} {{", *code.locals, *code.lines, end, "}"]

    def text(self) -> str:
        return "\n".join([*self.declarations, *self.lines])


def _spread(dtype: DType, lanes: int, stride: int, masks: bool) -> tuple[Vector, Vector | None]:
    """Return a vector that covers some strided elements, and which of its lanes they are.

    LLVM would split a vector of odd length into several accesses. With a mask, it takes one.
    """
    if stride == 1 and (not masks or lanes.bit_count() == 1):
        return Vector("poison", dtype, lanes), None
    width, wanted = 1 << ((lanes - 1) * stride).bit_length(), range(0, lanes * stride, stride)
    bits = ", ".join(f"i1 {int(lane in wanted)}" for lane in range(width))
    return Vector("poison", dtype, width), Vector(f"<{bits}>", BOOL, width)


def _suffix(x: Vector) -> str:
    return f"v{x.lanes}{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.dtype.itemsize}"
