"""Counting what the gradient checker says about wrong rules and about right graphs."""

import itertools
from collections import Counter

import numpy as np
from gradcheck_cases import MUTATIONS, broken, correct_case, mutant_case
from student_layers import build, inputs_of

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


def jacobians(forward, backward, inputs):
    """Return what a backward pass claims for each input, with a row for each output element."""
    *outputs, cache = forward(*inputs)
    ends = np.cumsum([np.size(out) for out in outputs])
    rows = []
    for unit in np.eye(ends[-1]) * 2:  # With 1, to ignore it would do no harm.
        grads = [g.reshape(np.shape(out)) for g, out in zip(np.split(unit, ends), outputs)]
        rows.append(backward(*grads, cache))
    return [np.array(parts) for parts in zip(*rows)]


def region_is_right(region, claimed, right):
    """It must hold all that is wrong, and at least a third of it must be wrong."""
    wrong = np.abs(claimed - right) > 1e-6 * np.abs(right).max()
    wrong = wrong.reshape(len(wrong), -1).any(1) if region.of_output else wrong.any(0)
    return region.mask[wrong].all() and 3 * wrong.sum() >= region.mask.sum()


def judge_slip(layer, slip, seed):
    """Return the error, and whether its hint and its region are right: None where it has none."""
    (old, new, true_hints), inputs = slip, inputs_of(layer, seed)
    try:
        tg.testing.check_backward(*build(layer, old, new), *inputs)
    except tg.testing.GradcheckError as error:
        hint = error.mistake and error.mistake in true_hints
        pair = (jacobians(*build(layer, *edit), inputs)[error.input] for edit in ((old, new), ()))
        return error, hint, error.region and region_is_right(error.region, *pair)
    return None, None, None


def has_effect(layer, slip, seed):
    """To forget the stride does no harm where it is 1."""
    inputs = inputs_of(layer, seed)
    claimed, right = (jacobians(*build(layer, *edit), inputs) for edit in (slip[:2], ()))
    return not all(
        a.shape == b.shape and np.allclose(a, b, 0, 1e-12) for a, b in zip(claimed, right)
    )


def study_slips(slips, seeds):
    counts = {layer: Counter() for layer in slips}
    for layer, tally in counts.items():
        for slip, seed in itertools.product(slips[layer], seeds):
            if has_effect(layer, slip, seed):
                error, hint, region = judge_slip(layer, slip, seed)
                tally.update(
                    slips=1,
                    caught=int(error is not None and error.verdict == "wrong"),
                    hints=int(hint is not None),
                    right_hints=int(bool(hint)),
                    regions=int(region is not None),
                    right_regions=int(bool(region)),
                    helped=int(bool(hint or region)),
                )
    return counts | {"all": sum(counts.values(), Counter())}
