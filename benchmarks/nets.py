"""Time a training step of networks that courses train, with the same source on each library.

Each contestant runs in a process of its own, and its first losses must agree with PyTorch's. They
take turns, so that a slow spell of the machine hits them all.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import statistics
import subprocess
import sys
import time

from timing import figure, print_table, seconds

TURN_SECONDS = 0.4
CONTESTANTS = {  # name: (heading, library, what is compiled)
    "torch": ("PyTorch", "torch", None),
    "torch.compile": ("`torch.compile`", "torch", "model"),
    "plain": ("Plain loop", "tinygrad_gd", None),
    "model": ("`compile(model)`", "tinygrad_gd", "model"),
    "step": ("`compile(step)`", "tinygrad_gd", "step"),
}
PEERS = ["torch", "torch.compile"]


def module(torch, forward, **parts):
    """Return a module that holds some others, and computes forward(self, x)."""
    made = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        made.add_module(name, part)
    return made


def classifier(torch, model, optimizer, x, classes):
    return model, optimizer, torch.nn.CrossEntropyLoss(), (x, torch.randint(classes, (len(x),)))


def language_model(torch, model, optimizer, words, shape):
    def loss(scores, following):
        return torch.nn.functional.cross_entropy(scores.flatten(0, 1), following.flatten())

    return model, optimizer, loss, (torch.randint(words, shape), torch.randint(words, shape))


def digits(torch):
    nn = torch.nn
    features = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)
    model = nn.Sequential(*features, nn.Dropout(0.25), *head)
    optimizer = torch.optim.Adadelta(model.parameters())
    return classifier(torch, model, optimizer, torch.randn(64, 1, 28, 28), 10)


def normed(nn, inputs, outputs, kernel, stride):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def residual_net(torch, stem, widths, images, classes):
    nn, blocks = torch.nn, []
    for inputs, outputs in itertools.pairwise(widths):
        stride = outputs // inputs
        first, second = normed(nn, inputs, outputs, 3, stride), normed(nn, outputs, outputs, 3, 1)
        skip = nn.Identity() if stride == 1 else normed(nn, inputs, outputs, 1, stride)
        main = nn.Sequential(first, nn.ReLU(), second)
        blocks.append(
            module(torch, lambda m, x: (m.main(x) + m.skip(x)).relu(), main=main, skip=skip)
        )
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    model = nn.Sequential(*stem, *blocks, *head)
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, weight_decay=5e-4)
    return classifier(torch, model, optimizer, torch.randn(images), classes)


def resnet(torch):
    stem = normed(torch.nn, 3, 16, 3, 1), torch.nn.ReLU()
    return residual_net(torch, stem, [16, 16, 32, 64], (32, 3, 32, 32), 10)


def resnet18(torch):
    stem = normed(torch.nn, 3, 64, 7, 2), torch.nn.ReLU(), torch.nn.MaxPool2d(3, 2, 1)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return residual_net(torch, stem, widths, (8, 3, 224, 224), 1000)


def gpt(torch, width=128, length=64, words=65):
    nn = torch.nn

    def attend(m, x):
        q, k, v = m.project(x).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + m.merge(mixed.transpose(1, 2).flatten(2))
        return x + m.dense(x)

    def block():
        project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        wide = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        dense = nn.Sequential(nn.LayerNorm(width), *wide)
        return module(torch, attend, project=project, merge=nn.Linear(width, width), dense=dense)

    model = module(
        torch,
        lambda m, x: m.rest(m.words(x) + m.places(torch.arange(length))),
        words=nn.Embedding(words, width),
        places=nn.Embedding(length, width),
        rest=nn.Sequential(
            *(block() for _ in range(4)), nn.LayerNorm(width), nn.Linear(width, words)
        ),
    )
    return language_model(torch, model, torch.optim.AdamW(model.parameters()), words, (12, length))


def lstm(torch, words=10_000):
    model = module(
        torch,
        lambda m, x: m.out(m.cells(m.words(x))[0]),
        words=torch.nn.Embedding(words, 200),
        cells=torch.nn.LSTM(200, 200, 2, dropout=0.2),
        out=torch.nn.Linear(200, words),
    )
    return language_model(torch, model, torch.optim.SGD(model.parameters(), 1.0), words, (35, 20))


def gru(torch, words=5000):
    model = module(
        torch,
        lambda m, x: m.out(m.cells(m.words(x))[0].mean(1)),
        words=torch.nn.Embedding(words, 128),
        cells=torch.nn.GRU(128, 128, batch_first=True, bidirectional=True),
        out=torch.nn.Linear(256, 2),
    )
    optimizer = torch.optim.Adam(model.parameters())
    return classifier(torch, model, optimizer, torch.randint(words, (32, 50)), 2)


def vae(torch):
    nn = torch.nn

    def forward(m, x):
        mean, log_variance = m.encode(x).chunk(2, 1)
        code = mean + torch.randn(len(x), 20) * (log_variance / 2).exp()
        return m.decode(code), (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2

    def loss(output, x):
        return nn.functional.binary_cross_entropy(output[0], x, reduction="sum") + output[1]

    encode = nn.Sequential(nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 40))
    decode = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())
    model, x = module(torch, forward, encode=encode, decode=decode), torch.rand(128, 784)
    return model, torch.optim.Adam(model.parameters()), loss, (x, x.clone())


def supervised(build):
    def prepare(torch, wrap):
        model, optimizer, loss_fn, data = build(torch)
        forward = wrap(model)

        def step(x, y):
            optimizer.zero_grad()
            loss = loss_fn(forward(x), y)
            loss.backward()
            optimizer.step()
            return loss

        return step, data

    return prepare


def dcgan(torch, wrap, batch=32):
    nn, up, down = torch.nn, [], []
    for inputs, outputs, *shape in (100, 256, 1, 0), (256, 128, 2, 1), (128, 64, 2, 1):
        conv = nn.ConvTranspose2d(inputs, outputs, 4, *shape, bias=False)
        up += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    for inputs in 64, 128:
        conv = nn.Conv2d(inputs, 2 * inputs, 4, 2, 1, bias=False)
        down += [conv, nn.BatchNorm2d(2 * inputs), nn.LeakyReLU(0.2)]
    first, last = (
        (nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2)),
        (nn.Conv2d(256, 1, 4), nn.Flatten(0)),
    )
    models = (
        nn.Sequential(*up, nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Tanh()),
        nn.Sequential(*first, *down, *last),
    )
    forger, judge = (torch.optim.Adam(m.parameters(), 2e-4, (0.5, 0.999)) for m in models)
    forge, rate = map(wrap, models)
    loss_fn = nn.BCEWithLogitsLoss()

    def step(real):
        fake, yes, no = forge(torch.randn(batch, 100, 1, 1)), torch.ones(batch), torch.zeros(batch)
        judge.zero_grad()
        (loss_fn(rate(real), yes) + loss_fn(rate(fake.detach()), no)).backward()
        judge.step()
        forger.zero_grad()
        loss = loss_fn(rate(fake), yes)
        loss.backward()
        forger.step()
        return loss

    return step, (torch.rand(batch, 3, 32, 32) * 2 - 1,)


NETS = {
    build.__name__: supervised(build) for build in (digits, resnet, gpt, lstm, vae, gru, resnet18)
}
NETS["dcgan"] = dcgan


def serve(net, contestant, warm_up):
    """Report on the first steps, and then on a turn for each line that is read."""
    _, library, compiled = CONTESTANTS[contestant]
    torch = importlib.import_module(library)
    torch.manual_seed(0)
    step, data = NETS[net](torch, torch.compile if compiled == "model" else lambda model: model)
    call = torch.compile(step) if compiled == "step" else step
    started = time.perf_counter()
    losses = [call(*data).item() for _ in range(warm_up)]
    print(json.dumps({"warming": time.perf_counter() - started, "losses": losses[:3]}), flush=True)
    for _ in sys.stdin:
        steps = []
        while sum(steps) < TURN_SECONDS or len(steps) < 2:
            steps.append(seconds(lambda: call(*data).item()))
        print(json.dumps({"steps": steps, "mb": peak_megabytes()}), flush=True)


def contest(net, names, warm_up, rounds):
    """Return each contestant's figures."""
    workers, found, steps = {}, {}, {name: [] for name in names}
    command = [sys.executable, __file__, net, f"--warm-up={warm_up}", "--worker"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        for name in names:
            workers[name] = stack.enter_context(subprocess.Popen([*command, name], **pipes))
            found[name] = json.loads(workers[name].stdout.readline())
        for _, (name, worker) in itertools.product(range(rounds), workers.items()):
            time.sleep(0.15)  # Let the last contestant's threads stop spinning.
            print(file=worker.stdin, flush=True)
            found[name] |= json.loads(worker.stdout.readline())
            steps[name] += found[name]["steps"]
    for name, figures in found.items():
        each = statistics.median(steps[name])
        figures |= {"ms": each * 1e3, "start": max(0, figures["warming"] - warm_up * each)}
    return found


def peak_megabytes():
    if sys.platform == "win32":
        return float("nan")
    resource = importlib.import_module("resource")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", help=f"default: all of {', '.join(NETS)}")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=PEERS,
        help="torch.compile needs a C++ compiler",
    )
    ours = [name for name in CONTESTANTS if name not in PEERS]
    parser.add_argument("--modes", nargs="+", choices=ours, default=ours)
    parser.add_argument("--warm-up", type=int, default=30, help="steps before the timing")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each contestant")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.nets) - NETS.keys():
        parser.error(f"no net is called {unknown.pop()}")
    if options.worker:
        return serve(options.nets[0], options.worker, options.warm_up)
    names, times, costs = list(dict.fromkeys(["torch", *options.peers, *options.modes])), [], []
    for net in options.nets or NETS:
        found = contest(net, names, options.warm_up, options.rounds)
        for name in options.modes:  # torch.compile has a random stream of its own.
            pairs = zip(found[name]["losses"], found["torch"]["losses"])
            if not all(abs(loss - right) <= 0.01 * abs(right) for loss, right in pairs):
                sys.exit(f"{net}, {name}: the losses differ from PyTorch's. {found}")
        best = min(found[name]["ms"] for name in names if name in PEERS)
        ratios = {name: f" ({best / found[name]['ms']:.1f}×)" for name in options.modes}
        times.append(
            [f"`{net}`", *(figure(x["ms"]) + ratios.get(name, "") for name, x in found.items())]
        )
        costs.append(
            [f"`{net}`", *(f"{x['start']:.1f} s, {x['mb']:.0f} MB" for x in found.values())]
        )
        print(*times[-1], *costs[-1][1:], sep=" | ", file=sys.stderr)
    header = ["Network", *(CONTESTANTS[name][0] for name in names)]
    print("Milliseconds a step, and the speed-up over the faster peer\n")
    print_table(header, times)
    print("Extra time in the first steps, and peak memory\n")
    print_table(header, costs)


if __name__ == "__main__":
    main()
