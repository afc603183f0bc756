"""The Mersenne Twister in machine code, sixteen words at a time. It continues NumPy's stream."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common.machine import INTEGER, POINTER, address, compile_text, host

_STATE, _LANES = 624, 16
_PIECE = 64 * _STATE  # Words that are made, and used up, while they are in the cache.

# The state is the last 624 words of a sequence in which x[k + 624] follows from x[k], x[k + 1] and
# x[k + 397]. Extend `x` by `new` words. Then scramble those in `words`, and turn them into results.
_TEXT = """
define void @run(ptr %x, i64 %new, ptr %words, i64 %count, ptr %out, i64 %limit) nounwind {
entry:
  br label %twist
twist:
  %k = phi i64 [0, %entry], [%k.next, %twist]
  %here = getelementptr i32, ptr %x, i64 %k
  %next = getelementptr i32, ptr %here, i64 1
  %far = getelementptr i32, ptr %here, i64 397
  %end = getelementptr i32, ptr %here, i64 624
  %a = load WORDS, ptr %here, align 4
  %b = load WORDS, ptr %next, align 4
  %c = load WORDS, ptr %far, align 4
  %top = and WORDS %a, splat (i32 u0x80000000)
  %rest = and WORDS %b, splat (i32 u0x7fffffff)
  %joined = or WORDS %top, %rest
  %halved = lshr WORDS %joined, splat (i32 1)
  %odd = and WORDS %b, splat (i32 1)
  %mask = sub WORDS zeroinitializer, %odd
  %matrix = and WORDS %mask, splat (i32 u0x9908b0df)
  %twisted = xor WORDS %halved, %matrix
  %word = xor WORDS %c, %twisted
  store WORDS %word, ptr %end, align 4
  %k.next = add i64 %k, 16
  %more = icmp ult i64 %k.next, %new
  br i1 %more, label %twist, label %temper
temper:
  %i = phi i64 [0, %twist], [%i.next, %temper]
  %from = getelementptr i32, ptr %words, i64 %i
  %y0 = load WORDS, ptr %from, align 4
  %s1 = lshr WORDS %y0, splat (i32 11)
  %y1 = xor WORDS %y0, %s1
  %s2 = shl WORDS %y1, splat (i32 7)
  %m2 = and WORDS %s2, splat (i32 u0x9d2c5680)
  %y2 = xor WORDS %y1, %m2
  %s3 = shl WORDS %y2, splat (i32 15)
  %m3 = and WORDS %s3, splat (i32 u0xefc60000)
  %y3 = xor WORDS %y2, %m3
  %s4 = lshr WORDS %y3, splat (i32 18)
  %y = xor WORDS %y3, %s4
  RESULT
  %i.next = add i64 %i, 16
  %again = icmp ult i64 %i.next, %count
  br i1 %again, label %temper, label %done
done:
  ret void
}
"""
_DOUBLES = """
  %pairs = bitcast WORDS %y to <8 x i64>
  %first = shl <8 x i64> %pairs, splat (i64 32)
  %second = lshr <8 x i64> %pairs, splat (i64 32)
  %long = or <8 x i64> %first, %second
  %bits = and <8 x i64> %long, splat (i64 u0x1fffffffffffff)
  %place = lshr i64 %i, 1
"""
# As `Generator.words`, `Generator.uniform` and `Generator.coins` make them.
_RESULTS = {
    "uint64": """
  %result = zext WORDS %y to <16 x i64>
  %to = getelementptr i64, ptr %out, i64 %i
  store <16 x i64> %result, ptr %to, align 8""",
    "float32": """
  %bits = and WORDS %y, splat (i32 u0xffffff)
  %whole = sitofp WORDS %bits to <16 x float>
  %result = fdiv <16 x float> %whole, splat (float 16777216.0)
  %to = getelementptr i32, ptr %out, i64 %i
  store <16 x float> %result, ptr %to, align 4""",
    "float64": f"""{_DOUBLES}
  %whole = sitofp <8 x i64> %bits to <8 x double>
  %result = fdiv <8 x double> %whole, splat (double 9007199254740992.0)
  %to = getelementptr double, ptr %out, i64 %place
  store <8 x double> %result, ptr %to, align 8""",
    "bool": f"""{_DOUBLES}
  %one = insertelement <8 x i64> poison, i64 %limit, i32 0
  %limits = shufflevector <8 x i64> %one, <8 x i64> poison, <8 x i32> zeroinitializer
  %below = icmp slt <8 x i64> %bits, %limits
  %result = zext <8 x i1> %below to <8 x i8>
  %to = getelementptr i8, ptr %out, i64 %place
  store <8 x i8> %result, ptr %to, align 1""",
}


@functools.cache
def _function(dtype: np.dtype[Any]) -> Any:
    text = _TEXT.replace("RESULT", _RESULTS[dtype.name]).replace("WORDS", "<16 x i32>")
    return compile_text(text, host(), None, *[POINTER, INTEGER] * 3)


def draw(state: NDArray[Any], count: int, dtype: np.dtype[Any], chance: float) -> NDArray[Any]:
    """Return the next words as uint64, uniform floats, or truth values that have some chance.

    `state` has the 624 words, and then how many of them are used. It is moved on.
    """
    function, limit = _function(dtype), math.ceil(chance * 2**53)
    each = 2 if dtype in (np.float64, np.bool_) else 1  # Words for one result.
    results = np.empty(count + _LANES, dtype)  # The last vector may run over.
    sequence = np.empty(_STATE + _PIECE + _LANES, np.uint32)
    first, out = address(sequence), address(results)
    sequence[:_STATE], used = state[:_STATE], int(state[_STATE])
    for done in range(0, count, _PIECE // each):
        words = min(count - done, _PIECE // each) * each
        new = (used + words - 1) // _STATE * _STATE
        start = first + used * sequence.itemsize
        function(first, new, start, words, out + done * dtype.itemsize, limit)
        sequence[:_STATE], used = sequence[new : new + _STATE], used + words - new
    sequence[_STATE] = used
    state[:] = sequence[: _STATE + 1]
    results.resize(count, refcheck=False)
    return results
