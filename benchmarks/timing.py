"""Timing contenders side by side, on a machine whose speed drifts."""

import math
import time


def seconds(function, *args):
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def race(contenders, duration, rounds, longer=()):
    """Return each name's best seconds per unit, given (name, run) pairs where run(n) does n units.

    Contenders take turns, so that a slow spell hits them all. Of several forms under one name, the
    fastest counts. Names in `longer` run up to five times as long, if they need that to spread a
    cost that they pay once per call.
    """
    sized = []
    for name, run in contenders:
        run(1)
        count, taken = 1, seconds(run, 1)
        wanted = min(max(duration, 25 * taken), 5 * duration) if name in longer else duration
        while taken < wanted * 0.6:
            count = math.ceil(count * min(50, wanted / taken))
            run(count)  # A new length may compile again.
            taken = seconds(run, count)
        sized.append((name, run, count, taken / count))
    best = {}
    for _ in range(rounds):
        for name, run, count, estimate in sized:
            if estimate < 1.5 * min(other for same, _, _, other in sized if same == name):
                time.sleep(0.1)  # Let the last contender's threads stop spinning.
                best[name] = min(best.get(name, float("inf")), seconds(run, count) / count)
    return best


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(row) + " |")
    print()


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
