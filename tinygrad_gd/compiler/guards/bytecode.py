"""Which names each instruction of the user's code reads or writes."""

import dis
import functools
import re
import types
from typing import NamedTuple


class Read(NamedTuple):
    """Something that running code did, and that may lead it to more of the state."""

    kind: str
    name: str = ""
    owner: int = 0  # The id of a global's namespace, or of a code object that ran.


ANY_NAME = Read("a computed attribute")
ANY_MEMBER = Read("a layer or tensor that our own code finds by a computed name")
COMPARISON, PRINTING = Read("comparison"), Read("an object as text")

_REFLECTIVE_ATTRIBUTES = {"__dict__", "__getattribute__", "__getstate__", "format", "format_map"}
# getattr(a.b, "name") and getattr(a.b, "name", c.d), in which the name is no secret.
_VARIABLE = r"LOAD_(?!ATTR)\w+ (LOAD_ATTR )*"
_LITERAL_LOOK_UP = re.compile(rf"(?P<owner>{_VARIABLE})LOAD_CONST ({_VARIABLE})?CALL ")


@functools.lru_cache(maxsize=1024)
def reads_by_offset(code: types.CodeType) -> dict[int, list[Read]]:
    instructions = list(dis.get_instructions(code))
    found: dict[int, list[Read]] = {}
    reads: list[Read] = []
    for position in reversed(range(len(instructions))):
        instruction = instructions[position]
        if instruction.opname != "EXTENDED_ARG":  # It may be reported in place of what it extends.
            reads = _reads(instruction, instructions[position + 1 : position + 12])
        if reads:
            found[instruction.offset] = reads
    return found


def _reads(instruction: dis.Instruction, following: list[dis.Instruction]) -> list[Read]:
    opname, value = instruction.opname, instruction.argval
    if opname.endswith(("_GLOBAL", "_GLOBALS")) or opname == "LOAD_NAME":
        if value in ("repr", "str", "format"):
            return [Read("global", value), PRINTING]
        literal = _literal_name(following) if value in ("getattr", "hasattr") else None
        return [Read("global", value) if literal is None else Read("attribute", literal)]
    if opname.endswith("_ATTR"):
        return [Read("attribute", value)] + [ANY_NAME] * (value in _REFLECTIVE_ATTRIBUTES)
    if opname.endswith("DEREF"):
        return [Read("cell", value)]
    if opname == "LOAD_CONST" and isinstance(value, str):
        return [Read("text", value)]
    if opname.startswith("FORMAT_"):
        return [PRINTING]
    if opname == "IMPORT_NAME":
        return [Read("import", value)]
    if opname in ("COMPARE_OP", "CONTAINS_OP"):
        return [COMPARISON]
    return [ANY_NAME] if opname == "MATCH_CLASS" else []


def _literal_name(arguments: list[dis.Instruction]) -> str | None:
    match = _LITERAL_LOOK_UP.match("".join(f"{x.opname} " for x in arguments))
    if match is None:
        return None
    name, call = arguments[match["owner"].count(" ")], arguments[match[0].count(" ") - 1]
    is_whole_call = call.arg == 2 + bool(match[3])
    is_plain = isinstance(name.argval, str) and name.argval not in _REFLECTIVE_ATTRIBUTES
    return name.argval if is_whole_call and is_plain else None


def names_in(code: types.CodeType) -> list[str]:
    """Return every name that some code might look up, whichever of its branches run."""
    return [*code.co_names, *(x for x in code.co_consts if isinstance(x, str) and x.isidentifier())]


def nested_in(code: types.CodeType) -> list[types.CodeType]:
    """Return some code, and that of the functions and generators inside it."""
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return [code, *(deeper for x in inner for deeper in nested_in(x))]
