"""The one way from Python into a plan's machine code.

ctypes takes as long over each argument as over a tiny step, and longer still once a large kernel
has emptied the caches. So this is a built-in function, which finds its arrays' addresses itself.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from ...common.machine import DATA_FIELD, INTEGER, POINTER, compile_builtin, host


class Request(ctypes.Structure):
    """What a plan's code is asked to do."""

    _fields_ = (
        ("driver", POINTER),  # From codegen.py.
        ("pointers", POINTER),  # To the arena, and then to each of the plan's sources.
        ("bindings", POINTER),  # Pairs of numbers: a pointer, and the array that it is to point to.
        ("bound", INTEGER),  # How many pairs there are.
        ("count", INTEGER),  # Of steps.
        ("completed", POINTER),  # Takes the number of whole steps.
        ("order", POINTER),  # The rows of each step's batch.
        ("losses", POINTER),  # Takes each step's first result.
        ("calls", POINTER),  # A Python function for each of the plan's calls.
        ("runner", POINTER),  # From threads.py.
        ("tasks", POINTER),  # From tables.py.
    )


# The helpers serve one caller at a time, who marks their first slot. Any other works alone.
_ENTER = """
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsSsize_t(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyErr_Occurred()
declare ptr @PyBool_FromLong(i64)

define ptr @run(ptr %self, ptr %args, i64 %four) nounwind {
entry:
  %given = load [4 x ptr], ptr %args
  %request.object = extractvalue [4 x ptr] %given, 0
  %arrays = extractvalue [4 x ptr] %given, 1
  %slots.object = extractvalue [4 x ptr] %given, 2
  %threads.object = extractvalue [4 x ptr] %given, 3
  %request = call ptr @PyLong_AsVoidPtr(ptr %request.object)
  %slots = call ptr @PyLong_AsVoidPtr(ptr %slots.object)
  %threads = call i64 @PyLong_AsSsize_t(ptr %threads.object)
  %fields = load {ptr, ptr, ptr, i64}, ptr %request
  %driver = extractvalue {ptr, ptr, ptr, i64} %fields, 0
  %pointers = extractvalue {ptr, ptr, ptr, i64} %fields, 1
  %bindings = extractvalue {ptr, ptr, ptr, i64} %fields, 2
  %bound = extractvalue {ptr, ptr, ptr, i64} %fields, 3
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %bind]
  %remains = icmp ult i64 %i, %bound
  br i1 %remains, label %bind, label %ready
bind:
  %pair.at = getelementptr [2 x i64], ptr %bindings, i64 %i
  %pair = load [2 x i64], ptr %pair.at
  %pointer.number = extractvalue [2 x i64] %pair, 0
  %array.number = extractvalue [2 x i64] %pair, 1
  %array = call ptr @PyList_GetItem(ptr %arrays, i64 %array.number)
  %data.at = getelementptr i8, ptr %array, i64 DATA_FIELD
  %data = load ptr, ptr %data.at
  %pointer = getelementptr ptr, ptr %pointers, i64 %pointer.number
  store ptr %data, ptr %pointer
  %i.next = add i64 %i, 1
  br label %next
ready:
  %several = icmp ugt i64 %threads, 1
  br i1 %several, label %claim, label %alone
claim:
  %tried = cmpxchg ptr %slots, i64 0, i64 1 acquire monotonic
  %won = extractvalue {i64, i1} %tried, 1
  br i1 %won, label %together, label %alone
together:
  %shared = call i1 %driver(ptr %request, ptr %slots, i64 %threads)
  store atomic i64 0, ptr %slots release, align 8
  br label %done
alone:
  %own = call i1 %driver(ptr %request, ptr null, i64 1)
  br label %done
done:
  %finished = phi i1 [%shared, %together], [%own, %alone]
  %number = zext i1 %finished to i64
  %truth = call ptr @PyBool_FromLong(i64 %number)
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  %result = select i1 %raised, ptr null, ptr %truth
  ret ptr %result
}
"""


@functools.cache
def entry() -> Callable[[int, list[Any], int, int], bool]:
    """Return `enter(request, arrays, slots, threads)`, which says whether every step was done."""
    return compile_builtin(_ENTER.replace("DATA_FIELD", str(DATA_FIELD)), host())
