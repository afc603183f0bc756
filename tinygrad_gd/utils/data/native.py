"""The machine code behind `rows.py`."""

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

# Copies each row while up to 4 KB of the fourth after it is on its way from memory. It returns 0 at
# the first row that is not in the table. Asking for such a row ahead of time is harmless.
_GATHER = """
define i64 @run(ptr %table, i64 %height, i64 %width, ptr %rows, i64 %n, ptr %out) nounwind {
entry:
  %last = sub i64 %n, 1
  %reach = call i64 @llvm.umin.i64(i64 %width, i64 4096)
  br label %row
row:
  %i = phi i64 [0, %entry], [%i.next, %copy]
  %i.ahead = add i64 %i, 4
  %j = call i64 @llvm.umin.i64(i64 %i.ahead, i64 %last)
  %later.at = getelementptr i64, ptr %rows, i64 %j
  %later = load i64, ptr %later.at
  %later.start = mul i64 %later, %width
  %later.row = getelementptr i8, ptr %table, i64 %later.start
  br label %request
request:
  %byte = phi i64 [0, %row], [%byte.next, %request]
  %line = getelementptr i8, ptr %later.row, i64 %byte
  call void @llvm.prefetch.p0(ptr %line, i32 0, i32 3, i32 1)
  %byte.next = add i64 %byte, 64
  %within = icmp ult i64 %byte, %reach
  br i1 %within, label %request, label %check
check:
  %number.at = getelementptr i64, ptr %rows, i64 %i
  %number = load i64, ptr %number.at
  %exists = icmp ult i64 %number, %height
  br i1 %exists, label %copy, label %done
copy:
  %from.start = mul i64 %number, %width
  %from = getelementptr i8, ptr %table, i64 %from.start
  %to.start = mul i64 %i, %width
  %to = getelementptr i8, ptr %out, i64 %to.start
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %width, i1 false)
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %n
  br i1 %more, label %row, label %done
done:
  %complete = zext i1 %exists to i64
  ret i64 %complete
}
declare i64 @llvm.umin.i64(i64, i64)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""


@functools.cache
def _shuffle() -> Any:
    return compile_text(_SHUFFLE, host(), None, POINTER, POINTER, INTEGER, INTEGER, optimise=False)


@functools.cache
def _gather() -> Any:
    signature = INTEGER, POINTER, INTEGER, INTEGER, POINTER, INTEGER, POINTER
    return compile_text(_GATHER, host(), *signature, optimise=False)


def shuffled(words: Array) -> Array:
    epochs, swaps = words.shape
    orders = np.empty((epochs, swaps + 1), np.int64)
    orders[:] = np.arange(swaps + 1)
    if words.size:
        _shuffle()(address(words), address(orders), epochs, swaps + 1)
    return orders


def taken(table: Array, rows: Array) -> Array:
    batch = np.empty((len(rows), *table.shape[1:]), table.dtype)
    width = table.nbytes // len(table)
    if _gather()(address(table), len(table), width, address(rows), len(rows), address(batch)):
        return batch
    return table.take(rows, 0)  # NumPy reads a negative number from the end, or raises.
