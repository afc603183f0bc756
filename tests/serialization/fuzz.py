"""Load cut and mutated copies of the sample files: `python fuzz.py ROUNDS [SEED]`.

Every outcome must be a value or our own error. On Linux, time and memory are capped.
"""

import io
import json
import pickletools
import random
import sys
import zipfile
from collections import Counter
from pathlib import Path

import tinygrad_gd as tg

DATA = Path(__file__).parent.parent / "data"
EDGES = [b"\0", b"\xff", b"\x80", b"\xff\xff\xff\x7f", b"\xff" * 8, (2**40).to_bytes(8, "little")]
VALUES = [None, -1, 0, 1, 7, 10**12, 2**64, 0.5, "", "os:system", [], {}, [[]], {"again": 0}]


def with_bytes_changed(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source = rng.randrange(len(data)), rng.randrange(len(data))
        new = rng.choice([rng.randbytes(1), rng.choice(EDGES), data[source:][: rng.randrange(40)]])
        data[at : at + rng.choice([len(new), len(new), 0, 1])] = new
    return bytes(data)


def with_instructions_changed(data, rng):
    """Swap whole instructions of a pickle, so that it still parses and gets further."""
    starts = [start for _, _, start in pickletools.genops(data)]
    steps = [data[a:b] for a, b in zip(starts, [*starts[1:], None])]
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(steps))
        number = b"J" + rng.choice([-1, 0, 1, 7, 2**31 - 1]).to_bytes(4, "little", signed=True)
        steps[at : at + rng.choice([0, 1, 1])] = [rng.choice([b"", number, rng.choice(steps)])]
    return b"".join(steps)


def with_pickle_changed(data, rng):
    """Zip it again, or the checksum would stop every change at the door."""
    old, change = zipfile.ZipFile(io.BytesIO(data)), rng.random() < 0.7
    with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            member = old.read(name)
            if name.endswith("data.pkl"):
                member = (with_instructions_changed if change else with_bytes_changed)(member, rng)
            new.writestr(name, member)
    return file.getvalue()


def with_structure_changed(data, rng):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    nests = [structure := json.loads(header["__metadata__"]["tinygrad_gd.structure"])]
    places = []
    for nest in nests:
        keys = nest if isinstance(nest, dict) else range(len(nest))
        places += [(nest, key) for key in keys]
        nests += [nest[key] for key in keys if isinstance(nest[key], list | dict)]
    (nest, key), (other, other_key) = rng.choices(places, k=2)
    nest[key] = json.loads(json.dumps(rng.choice([other[other_key], rng.choice(VALUES)])))
    header["__metadata__"]["tinygrad_gd.structure"] = json.dumps(structure)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def cut(data, rng):
    return data[: rng.randrange(len(data))]


def outcome(data):
    try:
        loaded = tg.load(io.BytesIO(data))
    except RuntimeError as error:
        assert str(error).startswith("Cannot load") and len(str(error)) < 1000, error
        return "refused"
    nests = [loaded]
    for value in nests:  # Read each tensor's last element, which lies furthest into its storage.
        if isinstance(value, tg.Tensor) and value.numel():
            value[(-1,) * value.ndim].item()
        elif isinstance(value, dict | list | tuple):
            nests += value.values() if isinstance(value, dict) else value
    return "loaded"


def fuzz(rounds, seed):
    rng, counts = random.Random(seed), Counter()
    deeper = {
        "pytorch_zipped.pt": with_pickle_changed,
        "pytorch_legacy.pt": with_bytes_changed,
        "checkpoint_v1.safetensors": with_structure_changed,
        "checkpoint_v2.safetensors": with_structure_changed,
    }
    for name, change in deeper.items():
        data = (DATA / name).read_bytes()
        for _ in range(rounds):
            assert outcome(cut(data, rng)) == "refused"
            counts.update(outcome(how(data, rng)) for how in (with_bytes_changed, change, change))
    return counts


def cap(seconds, spare_bytes):
    import resource

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, used + spare_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))


if __name__ == "__main__":
    rounds, seed = [*map(int, sys.argv[1:]), 0][:2]
    if sys.platform == "linux":
        cap(30 + rounds // 10, 2**27)
    print(json.dumps(fuzz(rounds, seed)))
