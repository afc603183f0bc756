"""The Mersenne Twister in machine code, sixteen words at a time. It continues NumPy's stream."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common.machine import INTEGER, POINTER, address, compile_text, host

_STATE, _LANES = 624, 16
_PIECE = 64 * _STATE  # Words that are made, and used up, while they are in the cache.

# The state is the last 624 words of a sequence in which x[k + 624] follows from x[k], x[k + 1] and
# x[k + 397]. Extend `x` by `new` words. Then scramble those in `words`, and turn them into results.
_TEXT = """
define void @run(ptr %x, i64 %new, ptr %words, i64 %count, ptr %out) nounwind {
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
# As `Generator.words` and `Generator.uniform` make them.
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
    "float64": """
  %pairs = bitcast WORDS %y to <8 x i64>
  %first = shl <8 x i64> %pairs, splat (i64 32)
  %second = lshr <8 x i64> %pairs, splat (i64 32)
  %long = or <8 x i64> %first, %second
  %bits = and <8 x i64> %long, splat (i64 u0x1fffffffffffff)
  %whole = sitofp <8 x i64> %bits to <8 x double>
  %result = fdiv <8 x double> %whole, splat (double 9007199254740992.0)
  %to = getelementptr i32, ptr %out, i64 %i
  store <8 x double> %result, ptr %to, align 8""",
}


@functools.cache
def _function(dtype: np.dtype[Any]) -> Any:
    text = _TEXT.replace("RESULT", _RESULTS[dtype.name]).replace("WORDS", "<16 x i32>")
    return compile_text(text, host(), None, POINTER, INTEGER, POINTER, INTEGER, POINTER)


def draw(twister: np.random.MT19937, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the next words as uint64, or uniform numbers of a float type."""
    function, each = _function(dtype), 2 if dtype == np.float64 else 1  # Words for one result.
    results = np.empty(count + _LANES, dtype)  # The last vector may run over.
    sequence = np.zeros(_STATE + _PIECE + _LANES, np.uint32)
    with twister.lock:
        state = twister.state["state"]
        sequence[:_STATE], used = state["key"], state["pos"]
        for done in range(0, count, _PIECE // each):
            words = min(count - done, _PIECE // each) * each
            new = (used + words - 1) // _STATE * _STATE
            function(
                address(sequence), new, address(sequence[used:]), words, address(results[done:])
            )
            sequence[:_STATE], used = sequence[new : new + _STATE], used + words - new
        moved: Any = {"key": sequence[:_STATE].tolist(), "pos": used}  # A list is read sooner.
        twister.state = {"bit_generator": "MT19937", "state": moved}
    results.resize(count, refcheck=False)
    return results
