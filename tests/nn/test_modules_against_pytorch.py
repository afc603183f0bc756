"""`Module`, its hooks and its containers. Each scenario runs on both libraries."""

import copy
import pickle
from collections import OrderedDict

import pytest
from support import assert_same

import tinygrad_gd as tg

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook is firing")
SCENARIOS = []
scenario = SCENARIOS.append


def network(nn):
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Sequential(nn.Linear(3, 1)))


@scenario
def forward_hooks_watch_replace_and_leave(lib, nn):
    layer, x, log = nn.Linear(2, 2), lib.randn(3, 2), []
    layer.register_forward_pre_hook(lambda m, args: args[0] * 2)
    layer.register_forward_pre_hook(lambda m, args: (args[0] + 1,), prepend=True)
    layer.register_forward_hook(lambda m, args, out: log.append((m is layer, args, out)))
    with layer.register_forward_hook(lambda m, args, out: -out, prepend=True):
        log.append(layer(x))
    once = layer.register_forward_hook(lambda m, args, out: once.remove() or out * 3)
    return log, layer(x), layer(x), nn.Linear(2, 2)(x), len(layer._forward_hooks)


@scenario
def forward_hooks_with_keywords_and_after_an_error(lib, nn):
    layer, log = nn.Linear(2, 2), []
    layer.register_forward_pre_hook(lambda m, a, k: ((), {"input": a[0] + 1}), with_kwargs=True)
    layer.register_forward_hook(lambda m, a, k, out: out + k["input"], with_kwargs=True)
    layer.register_forward_hook(lambda m, a, out: log.append(out), always_call=True)
    layer(lib.ones(2))
    with pytest.raises(RuntimeError):
        layer(lib.ones(3))
    return log


@scenario
def backward_hooks_watch_and_replace(lib, nn):
    model, log = network(nn), []
    for layer in model:
        layer.register_full_backward_hook(lambda m, into, out: log.append((repr(m), into, out)))
    model[1].register_full_backward_hook(lambda m, into, out: (into[0] * 2,), prepend=True)
    loss = model(lib.randn(4, 2)).exp().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with lib.no_grad():
        model(lib.randn(4, 2))
    return log, [parameter.grad for parameter in model.parameters()]


@scenario
def backward_hook_with_several_inputs_and_outputs(lib, nn):
    class Pair(nn.Module):
        def forward(self, a, n, b):
            return a * b * n, a + 1, "label"

    pair, log = Pair(), []
    pair.register_full_backward_hook(lambda m, into, out: log.append((into, out)))
    a, b = (lib.randn(2, requires_grad=True) for _ in "ab")
    product, _, label = pair(a, 3, b)
    (product.sum() + a.sum()).backward()
    return log, label, a.grad, b.grad


@scenario
def members_written_straight_into_the_registries(lib, nn):
    model = network(nn)
    model._modules["extra"] = nn.Linear(1, 2)
    model[0]._parameters["weight"] = lib.ones(3, 2)
    model[1]._buffers.update(running_mean=lib.full((3,), 5.0))
    seen = [model.eval()(lib.ones(1, 2)), model.extra.weight]
    model._modules.pop("extra")
    del model[0]._parameters["bias"]
    model[2]._modules = OrderedDict(last=nn.Tanh())
    return seen, hasattr(model, "extra"), hasattr(model[0], "bias"), repr(model[2].last)


@scenario
def copies_are_independent_and_keep_ties(lib, nn):
    model, seen = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), []
    model[1].weight = model[0].weight
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        nn.init.zeros_(twin[0].weight)
        twin[1].bias = None
        seen += [twin(lib.ones(2)), twin.state_dict(), type(twin[0].weight).__name__]
    return seen, model.state_dict()


@scenario
def names_and_paths(lib, nn):
    model = network(nn)
    model.again = model[0]
    model.register_buffer("scratch", lib.ones(1), persistent=False)
    listings = [
        model.named_parameters("net"), model.named_parameters(remove_duplicate=False),
        model.named_buffers(recurse=False), model.named_buffers(), model.named_children(),
        model.named_modules(None, "net"), model.named_modules({model[2]}),
    ]  # fmt: skip
    return (
        [[name for name, _ in listing] for listing in listings],
        model.state_dict(prefix="p.", destination={"first": 1}),
        repr(model.get_submodule("2.0")), model.get_parameter("1.bias"),
        model.type(lib.float64)[1].running_var,
    )  # fmt: skip


@scenario
def loading_options(lib, nn):
    model, source = network(nn), network(nn).double().state_dict()
    seen = [repr(model.load_state_dict(source)), copy.deepcopy(model.state_dict())]
    source["stray"] = source.pop("0.bias")
    seen += [repr(model.load_state_dict(source, strict=False, assign=True))]
    source["0.weight"].zero_()
    return seen, model.state_dict(), model[0].weight.requires_grad


@scenario
def loading_into_lazy_layers(lib, nn):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.Sequential(nn.LazyLinear(1)))
    before = repr(model[0].weight)
    model.load_state_dict(network(nn).state_dict())
    return before, model(lib.randn(4, 2)), repr(model[0])


@scenario
def sequential_as_a_list(lib, nn):
    model = network(nn).insert(1, nn.ReLU()).append(nn.Tanh()).extend([nn.Identity()])
    seen = [repr(model), repr(model[1:3]), repr(model.pop(2)), len(model)]
    del model[-1]
    model[1] = nn.Sigmoid()
    model += nn.Sequential(nn.Flatten(0))
    named = nn.Sequential(OrderedDict(a=nn.ReLU(), b=nn.Tanh()))
    return seen, model(lib.ones(2)), repr(model + named), repr(2 * named), repr(named.b)


@scenario
def module_list(lib, nn):
    layers = nn.ModuleList(nn.Linear(1, 1) for _ in range(3)).append(nn.ReLU())
    layers.insert(1, nn.Tanh())
    layers += [nn.ReLU()]
    seen = [repr(layers), repr(layers[::-2]), repr(layers[:1] + layers), repr(nn.ModuleList())]
    del layers[:1]
    return seen, layers.state_dict(), [repr(x) for x in reversed(layers)], layers[0] in layers


@scenario
def module_dict(lib, nn):
    parts = nn.ModuleDict({"z": nn.Linear(1, 1), "a": nn.ReLU()})
    parts.update([("m", nn.Linear(1, 2))])
    parts["b"] = nn.Tanh()
    seen = [repr(parts), list(parts), "a" in parts, repr(parts.pop("a")), "a" in parts]
    del parts["b"]
    return seen, parts.state_dict(), list(parts.keys()), len(parts), parts.z is parts["z"]


@scenario
def parameter_containers(lib, nn):
    listed = nn.ParameterList([nn.Parameter(lib.ones(2, 3)), lib.zeros(1)]).append(lib.randn(2))
    named = nn.ParameterDict({"w": lib.ones(1), "b": lib.zeros(2)})
    named["a"] = nn.Parameter(lib.ones(3))
    trained = [p.requires_grad for p in [*listed, *named.values()]]
    return repr(listed), listed.state_dict(), list(listed[1:]), named.state_dict(), trained


@scenario
def parameters_as_a_vector(lib, nn):
    model = network(nn)
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector * 2, model.parameters())
    model(lib.randn(3, 2)).sum().backward()
    return vector, vector.requires_grad, model.state_dict(), model[2][0].weight.grad


@pytest.mark.parametrize("run", SCENARIOS)
def test_same_as_pytorch(torch, run):
    torch.manual_seed(0)
    assert_same(run(tg, tg.nn), run(torch, torch.nn))
