"""The shuffle as machine code, which can simply do the swaps one after another."""

# The swaps that `generator.fisher_yates` describes, for each row of `words`.
SHUFFLE = """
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
