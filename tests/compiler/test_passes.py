"""Each pass shows in the plan that it makes. Results alone would not miss one that did nothing."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_gd as tg
from tinygrad_gd import nn, ops
from tinygrad_gd.common import cores
from tinygrad_gd.compiler.cpu import backends
from tinygrad_gd.compiler.cpu.replay import Workspace, to_keep
from tinygrad_gd.compiler.passes.plan import Parallel, Plan, kernels_of
from tinygrad_gd.compiler.passes.schedule import CodeGenerator, schedule
from tinygrad_gd.compiler.tracing import trace
from tinygrad_gd.core.tensor import array_of
from tinygrad_gd.nn import functional as F

pytest.importorskip("llvmlite")
from tinygrad_gd.common.machine import Target, host
from tinygrad_gd.compiler.cpu import codegen, prefetch, tables, threads, tiling

WIDE, NARROW = Target("any", "", 64, 32), Target("any", "", 32, 16)


def traced(function, *shapes, tables=None):
    tensors = [tg.randn(shape) for shape in shapes]
    with trace.Trace(tensors, tables) as recorder:
        result = function(*tensors)
    return recorder.finish([array_of(result)], [], [])


def planned(function, *shapes, tables=None, target=WIDE):
    program = traced(function, *shapes, tables=tables)
    return schedule(program, CodeGenerator(codegen.generates, target))


def code_of(plan, target):
    return tables.write_routines(list(tables.Tables(plan).routines), target)


def products(plan):
    return [task for task in plan.tasks if kernels_of(task)[0].reduction]


def test_elementwise_work_joins_the_product_before_it():
    def layer(x, w, b):
        hidden = (x @ w + b).relu()
        return hidden * hidden + hidden

    plan = planned(layer, (8, 4), (4, 16), (16,))
    assert len(plan.tasks) == 1
    assert plan.arena_bytes == 8 * 16 * 4  # Only the result reaches memory.


def test_two_averages_and_the_update_that_reads_both_take_one_pass():
    def update(mean, squares, grad):
        mean, squares = mean * 0.9 + grad.exp(), squares * 0.9 + grad.tanh()
        return mean * squares + (mean + 1) * squares.sum(1, keepdim=True)

    def alone(mean, squares, grad):
        mean, squares = mean * 0.9 + grad.exp(), squares * 0.9 + grad.tanh()
        return mean * squares + mean / squares

    assert len(planned(alone, *[(300, 300)] * 3).tasks) == 1
    # The sum needs all of `squares` first, so only `mean` can wait for the last pass.
    assert len(planned(update, *[(300, 300)] * 3).tasks) == 3


@pytest.mark.parametrize(("shape", "asks"), [((30, 30), False), ((600, 600), True)])
def test_a_long_pass_asks_for_memory_ahead(shape, asks):
    for function in tg.exp, lambda x: x.amax(0), lambda x: x.T.contiguous():
        assert ("llvm.prefetch" in code_of(planned(function, shape), WIDE)) == asks


def test_the_gradients_of_pieces_are_written_into_their_places():
    def gradient(x, w):
        x = x.detach().requires_grad_()
        a, b, c = x.chunk(3, 1)
        return tg.autograd.grad(a * b * c, x, w)[0]

    assert {task.shape for task in planned(gradient, (8, 30), (8, 10)).tasks} == {(8, 10)}


def test_a_chain_of_any_sizes_needs_room_for_two_neighbours():
    def chain(x, w):
        for width in range(64, 16, -4):
            x = x[:, :width] @ w[:width, :width]
        return x

    plan = planned(chain, (4, 64), (64, 64))
    assert len(plan.tasks) == 12
    assert plan.arena_bytes == 4 * (64 + 60) * 4


def test_a_large_centred_array_is_not_stored():
    plan = planned(lambda x: x.log_softmax(1), (256, 512))
    assert plan.arena_bytes < 1.1 * 256 * 512 * 4


@pytest.mark.parametrize(("rows", "chunks"), [(4, 1), (256, 2), (2**16, 32)])
def test_larger_kernels_have_more_chunks(rows, chunks):
    (task,) = planned(lambda x: x + 1, (rows, 64)).tasks
    assert getattr(task, "chunks", 1) == chunks
    assert sum(math.prod(kernel.shape) for kernel in kernels_of(task)) == rows * 64


def test_a_chunk_of_a_large_product_reads_a_panel_that_fits_the_cache():
    task = products(planned(lambda a, b: a @ b.T, (600, 5000), (512, 5000)))[0]
    kernel = task.kernels[0]
    panel = kernel.hot_loads[1]
    sizes = (1,) * task.depth + kernel.shape[task.depth :] + kernel.extent
    low, high = panel.at.bounds(sizes)
    assert (
        panel.buffer.source is None and 4 * (high + 1 - low) == 4 * panel.footprint(sizes) <= 2**19
    )


@pytest.mark.parametrize(("target", "width"), [(WIDE, 64), (NARROW, 16)])
def test_a_panel_is_as_wide_as_a_tile_and_meets_rows_that_fit_the_cache(target, width):
    (task,) = products(planned(lambda a, b: a @ b, (4800, 512), (512, 256), target=target))
    rows, columns = task.kernels[0].shape[task.depth :]
    assert columns == width and rows * 512 * 4 <= 1.2 * 2**18


def test_a_busy_factor_is_not_read_down_long_columns():
    (task,) = products(planned(lambda a, b: a.T @ b, (700, 3000), (700, 256), target=NARROW))
    assert max(load.at.strides[-1] for load in task.kernels[0].hot_loads) <= 16


def test_a_strided_transposed_convolution_stores_whole_vectors():
    def layer(x, w):
        return F.conv_transpose2d(x, w, stride=2)

    (task,) = products(planned(layer, (32, 32, 16, 16), (32, 16, 3, 3), target=NARROW))
    kernel = task.kernels[0]
    assert (kernel.shape[-1], kernel.stores[-1][0].at.strides[-1]) == (16, 1)


def test_a_transposed_convolution_with_few_channels_is_cut_between_examples():
    plan = planned(F.conv_transpose2d, (64, 16, 8, 8), (16, 8, 5, 5), target=NARROW)
    (task,) = products(plan)
    assert task.chunks > 1 and task.kernels[0].shape[task.depth] == 8  # All channels, for a tile.


def test_convolutions_keep_their_channels_last_between_layers():
    def layers(x, w):
        return F.conv2d(F.conv2d(x, w).relu(), w).sum()

    second = products(planned(layers, (2, 32, 9, 9), (32, 32, 3, 3)))[1]
    assert kernels_of(second)[0].extent[-1] == 3 * 32  # One row of a window is one run of memory.


def test_a_weights_gradient_reads_each_channel_along_its_rows():
    def gradient(x, grad):
        x = (x + 1).permute(0, 3, 1, 2)
        return ops.convolve_backward_weight(grad, x, (64, 64, 3, 3), (1, 1), (1, 1))

    task = products(planned(gradient, (8, 16, 16, 64), (8, 64, 14, 14), target=NARROW))[0]
    assert sorted(load.at.strides[-1] for load in task.kernels[0].hot_loads) == [1, 16]


def test_a_narrow_product_is_not_finished_lane_by_lane():
    def update(grad, x, old):
        return grad.T @ x + old

    plan = planned(update, (128, 784), (128, 400), (784, 400))
    assert "insertelement" not in code_of(Plan(products(plan), []), WIDE)


def test_a_tall_product_is_cut_by_rows_and_not_along_its_sum():
    plan = planned(tg.matmul, (768, 128), (128, 512))
    assert [task.kernels[0].extent for task in products(plan)] == [(128,)]


def test_a_row_of_seven_does_not_become_a_masked_vector():
    plan = planned(F.conv2d, (8, 512, 9, 9), (512, 512, 3, 3), target=NARROW)
    assert "masked.load.v8f32" not in code_of(Plan(products(plan), []), NARROW)


def test_a_sum_kept_in_float64_takes_whole_vectors_of_float32():
    (kernel,) = planned(lambda x: x.sum(), (4000,)).tasks
    assert tiling.choose_tiling(kernel.simplified(), WIDE).lanes == 16


@pytest.mark.parametrize(("length", "lanes"), [(64, 8), (600, 32)])
def test_a_long_formula_works_on_several_vectors_at_once(length, lanes):
    (kernel,) = planned(lambda x: x.tanh(), (length,), target=NARROW).tasks
    assert tiling.choose_tiling(kernel, NARROW).lanes == lanes


def test_a_transposition_loads_several_elements_at_once():
    (kernel,) = planned(lambda x: x.T + 1, (32, 32)).tasks
    assert tiling.choose_tiling(kernel, WIDE) == (1, 16, (16, 1), 0)


@pytest.mark.parametrize(("height", "rows"), [(100, 0), (10_000, 64)])
def test_rows_of_a_large_table_are_fetched_ahead(height, rows):
    table, w = np.zeros((height, 128), np.float32), tg.randn(128, 16)
    plan = planned(lambda x: x @ w, (64, 128), tables=[table])
    at_start, spread = prefetch.plan_fetches(plan)
    assert sum(x.fetch.rows * task.chunks for task, x in spread.items()) == rows and not at_start
    assert ("call void @llvm.prefetch" in code_of(plan, WIDE)) == bool(rows)


def test_further_layers_of_one_kind_add_no_code():
    def functions(depth):
        def chain(x, w):
            for _ in range(depth):
                x = (x @ w).tanh()
            return x

        plan = planned(chain, (8, 8), (8, 8))
        return codegen.write_module(plan, WIDE) + code_of(plan, WIDE)

    assert len(functions(20)) == len(functions(200))


def test_another_batch_size_compiles_only_the_chunks_that_are_new(monkeypatch):
    step, w = tg.compile(lambda x, w: F.conv2d(x, w)), tg.randn(16, 16, 3, 3)
    for _ in range(3):
        step(tg.randn(32, 16, 34, 34), w)
    monkeypatch.setattr(tables, "compile_symbols", None)
    for _ in range(3):
        x = tg.randn(31, 16, 34, 34)
        tg.testing.assert_close(step(x, w), F.conv2d(x, w), atol=1e-4, rtol=0)
    assert step.backend == "native"


def test_machine_code_is_freed_with_the_last_plan_that_uses_it():
    first, second = (tables.Tables(planned(tg.expm1, (70_001,))) for _ in range(2))
    first.link(host())
    second.link(host())
    keys = [(routine, host()) for routine in first.routines]
    del first
    assert all(key in tables._compiled for key in keys)
    del second
    assert not any(key in tables._compiled for key in keys)


def test_the_mean_of_millions_of_elements_compiles():
    step, x = tg.compile(lambda x: x.square().mean() / 2), tg.full((2100, 2000), 3.0)
    assert [step(x).item() for _ in range(3)] == [4.5] * 3 and step.backend == "native"


def test_a_large_result_needs_no_copy():
    plan = backends.plan_for(traced(lambda x: x * 2, (200, 200)))
    replay = backends.bind(plan, [], [], [])
    (result,) = results = replay.next_results()
    replay.run_once([np.ones((200, 200), np.float32)], results)
    assert plan.arena_bytes == 0 and to_keep(result) is result and (result == 2).all()


def test_replays_in_one_workspace_share_their_memory():
    workspace, lengths = Workspace(), [10, 300, 20, 5000]
    plans = [backends.plan_for(traced(lambda x: x.cumsum(0) * 2, (n,))) for n in lengths]
    replays = [backends.bind(plan, [], [], [], workspace) for plan in plans]
    assert len({id(replay.arena) for replay in replays}) == 1
    for n, replay in zip(lengths, replays):
        replay.run_once([np.ones(n, np.float32)], replay.results)
        assert replay.results[0].tolist() == list(range(2, 2 * n + 1, 2))


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(cores, "_threads", 1)

    def trained(threads):
        cores.set_num_threads(threads)
        tg.manual_seed(0)
        model = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Flatten(), nn.Linear(3136, 70)
        )
        optimizer, x = tg.optim.SGD(model.parameters(), 0.001), tg.randn(50, 3, 16, 16)

        @tg.compile
        def step():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        for _ in range(12):
            step()
        tasks = step._compiled.recordings[0][1].plan.tasks
        assert max(task.chunks for task in tasks if isinstance(task, Parallel)) > 8
        return [x.detach().numpy().tobytes() for x in model.parameters()]

    assert trained(1) == trained(3) == trained(8) and cores.get_num_threads() == 8
    with pytest.raises(RuntimeError, match="positive"):
        cores.set_num_threads(0)


def test_a_step_of_too_many_ops_runs_as_python(monkeypatch):
    monkeypatch.setattr(trace, "MOST_OPS", 10)
    step = tg.compile(lambda x: sum([x] * 12))
    with pytest.warns(tg.compiler.EagerFallbackWarning, match="more than 10 ops"):
        assert [step(tg.ones(())).item() for _ in range(2)] == [12, 12]


def test_rows_that_are_pages_apart_are_copied_before_a_large_product():
    task = products(planned(lambda a, b: a.T @ b, (512, 1024), (512, 520)))[0]
    assert task.kernels[0].hot_loads[0].at.strides[-1] == 1


def test_no_two_chunks_add_into_one_element():
    plan = planned(F.conv_transpose1d, (2, 64, 2000), (64, 4, 9))
    (task,) = products(plan)
    written = []
    for kernel in task.kernels:
        offset, strides = kernel.overlaps[0].at
        places = offset + np.tensordot(strides, np.indices(kernel.shape), 1)
        written += map(np.unique, places.reshape(math.prod(kernel.shape[: task.depth]), -1))
    assert len(written) > 1 and sum(map(len, written)) == 2 * 4 * 2008


def test_callers_share_the_helpers_and_a_failed_step_gives_them_back(monkeypatch):
    monkeypatch.setattr(cores, "_threads", 4)

    def work(scale):
        step = tg.compile(lambda x, a: ((x * scale).exp().sum(1), tg.linalg.inv(a)))
        x = tg.full((600, 600), 0.5)
        for _ in range(40):
            np.testing.assert_allclose(step(x, tg.eye(2))[0], 600 * math.exp(scale / 2), 1e-5)
        backend = step.backend
        with pytest.raises(tg.linalg.LinAlgError):
            step(x, tg.zeros(2, 2))
        return backend

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [1, 2, 3])) == ["native"] * 3
    assert threads.team()._slots[0] == 0
