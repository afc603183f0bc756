"""The machine code that shuffles for `rows.py`."""

import functools
from typing import Any

import numpy as np

from ...common.machine import INTEGER, POINTER, address, compile_text, host
from ...ops import Array

# The swaps that `generator.fisher_yates` describes, for each row of `words`.
_SHUFFLE = """
define void @run(ptr noalias %words, ptr noalias %orders, i64 %epochs, i64 %n) nounwind {
entry:
  %swaps = sub i64 %n, 1
  br label %epoch
epoch:
  %e = phi i64 [0, %entry], [%e.next, %swapped]
  %order.start = mul i64 %e, %n
  %order = getelementptr i64, ptr %orders, i64 %order.start
  %word.start = mul i64 %e, %swaps
  %word.row = getelementptr i32, ptr %words, i64 %word.start
  br label %swap
swap:
  %i = phi i64 [0, %epoch], [%i.next, %swap]
  %word.at = getelementptr i32, ptr %word.row, i64 %i
  %word = load i32, ptr %word.at
  %left = sub i64 %n, %i
  %left.32 = trunc i64 %left to i32
  %jump.32 = urem i32 %word, %left.32
  %jump = zext i32 %jump.32 to i64
  %here = getelementptr i64, ptr %order, i64 %i
  %there = getelementptr i64, ptr %here, i64 %jump
  %a = load i64, ptr %here
  %b = load i64, ptr %there
  store i64 %a, ptr %there
  store i64 %b, ptr %here
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %swaps
  br i1 %more, label %swap, label %swapped
swapped:
  %e.next = add i64 %e, 1
  %again = icmp ult i64 %e.next, %epochs
  br i1 %again, label %epoch, label %done
done:
  ret void
}
"""


@functools.cache
def _shuffle() -> Any:
    return compile_text(_SHUFFLE, host(), None, POINTER, POINTER, INTEGER, INTEGER, optimise=False)


def shuffled(words: Array) -> Array:
    epochs, swaps = words.shape
    orders = np.empty((epochs, swaps + 1), np.int64)
    orders[:] = np.arange(swaps + 1)
    if words.size:
        _shuffle()(address(words), address(orders), epochs, swaps + 1)
    return orders
