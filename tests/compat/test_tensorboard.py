"""`SummaryWriter` writes event files, which are read back here record by record."""

import pytest

import tinygrad_gd as tg

event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")


def events(folder):
    (file,) = folder.glob("events.*")
    data = file.read_bytes()
    while data:  # A length and its checksum, then an event and its checksum.
        end = 12 + int.from_bytes(data[:8], "little")
        yield event_pb2.Event.FromString(data[12:end])
        data = data[end + 4 :]


def test_tensors_and_a_models_graph_reach_the_file(tmp_path):
    from tinygrad_gd.utils.tensorboard import SummaryWriter

    model = tg.nn.Sequential(tg.nn.Linear(3, 2), tg.nn.BatchNorm1d(2), tg.nn.ReLU())
    with SummaryWriter(log_dir=tmp_path) as writer:
        writer.add_scalar("loss", tg.tensor(0.25, requires_grad=True) * 2, 7)
        writer.add_histogram("weight", model[0].weight, global_step=1)
        writer.add_image("image", tg.rand(3, 4, 5))
        writer.add_graph(model, tg.ones(4, 3))
    _, loss, weight, image, graph = events(tmp_path)
    assert (loss.step, loss.summary.value[0].simple_value) == (7, 0.5)
    assert weight.summary.value[0].histo.sum == pytest.approx(model[0].weight.sum().item(), 1e-5)
    assert image.summary.value[0].image.width == 5
    from tensorboardX.proto.graph_pb2 import GraphDef

    nodes = {node.op: node for node in GraphDef.FromString(graph.graph_def).node}
    assert nodes["linear"].input == ["input/0", "Sequential/0/weight", "Sequential/0/bias"]
    assert nodes["relu"].name.startswith("Sequential/2/")
    assert model[1].training and model[1].num_batches_tracked == 0
