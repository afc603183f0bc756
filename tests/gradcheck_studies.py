"""Counting what the gradient checker says about wrong rules and about right graphs."""

from collections import Counter

from gradcheck_cases import MUTATIONS, broken, correct_case, mutant_case

import tinygrad_gd as tg


def our_verdict(function, inputs):
    """Return "right", "wrong" or "undecided", and the op that was blamed."""
    try:
        tg.autograd.gradcheck(function, inputs)
    except tg.testing.GradcheckError as error:
        return error.verdict, error.op
    return "right", None


def study_mutants(mutants, peer=None):
    counts = {how: Counter() for how in MUTATIONS}
    for seed, (op, argument, how) in enumerate(mutants):
        case = mutant_case(op, argument, how, seed)
        if case is None:
            counts[how]["no effect"] += 1
            continue
        with broken(op, argument, how):
            verdict, blamed = our_verdict(*case)
            counts[how].update(
                mutants=1,
                caught=verdict == "wrong",
                pinned=verdict == "wrong" and blamed == op.name,
                innocent=verdict == "wrong" and blamed not in (op.name, None),
                peer=bool(peer and not peer(*case)),
            )
    return counts | {"all": sum(counts.values(), Counter())}


def study_correct(seeds, peer=None):
    counts = {"float64": Counter(), "float32": Counter()}
    for seed in seeds:
        case = correct_case(seed)
        tally = counts["float32" if case[1][0].dtype == tg.float32 else "float64"]
        tally.update(
            {"graphs": 1, our_verdict(*case)[0]: 1, "peer": bool(peer and not peer(*case))}
        )
    return counts | {"all": sum(counts.values(), Counter())}
