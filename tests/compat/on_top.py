"""A program for torchvision, einops and safetensors. It saves what it computes in results.npz."""

import pathlib
import pickle

import numpy as np

# Each is tried in both versions of the transforms, on a PIL image, on bytes and on floats.
TRANSFORMS = [
    "Resize(9)", "Resize((40, 11), T.InterpolationMode.BICUBIC)", "Resize(9, antialias=False)",
    "Resize(30, T.InterpolationMode.NEAREST)", "RandomResizedCrop(12)", "RandomCrop(16, 4)",
    "CenterCrop(10)", "RandomHorizontalFlip(1)", "Pad(2, padding_mode='reflect')", "Grayscale()",
    "RandomRotation(40, T.InterpolationMode.BILINEAR)", "RandomRotation((90, 90), expand=True)",
    "RandomRotation(30, fill=1)", "RandomAffine(20, (0.1, 0.2), (0.8, 1.2), 5)",
    "RandomPerspective(p=1)", "ColorJitter(0.4, 0.4, 0.4, 0.2)", "GaussianBlur(3)",
    "RandomInvert(1)", "RandomAutocontrast(1)", "RandomAdjustSharpness(2, 1)",
]  # fmt: skip
OF_BYTES = ["RandomEqualize(1)", "RandomPosterize(3, 1)", "RandAugment(1)", "TrivialAugmentWide()"]
OF_FLOATS = ["Normalize([0.5] * 3, [0.2] * 3)", "RandomErasing(1)"]


def transforms(torch, photo):
    from torchvision import transforms, tv_tensors
    from torchvision.transforms import v2

    pixels = v2.functional.pil_to_tensor(photo)
    forms = {"pil": photo, "bytes": pixels, "floats": pixels / 255}
    for T in transforms, v2:
        for form, image in forms.items():
            for source in TRANSFORMS + (OF_FLOATS if form == "floats" else OF_BYTES):
                torch.manual_seed(0)
                yield f"{T is v2} {form} {source}", eval(f"T.{source}", {"T": T})(image)
    sample = {
        "image": photo,
        "mask": tv_tensors.Mask(pixels[0] > 99),
        "boxes": tv_tensors.BoundingBoxes([[1, 2, 9, 8]], format="XYXY", canvas_size=(20, 24)),
    }
    steps = v2.ToImage(), v2.RandomHorizontalFlip(1), v2.Resize(10), v2.ToDtype(torch.float32, True)
    batch = torch.utils.data.default_collate([v2.Compose(steps)(sample)] * 2)
    yield from batch.items()
    assert type(sample["mask"].clone().to(torch.uint8)) is tv_tensors.Mask
    assert type(sample["mask"] + 1) is torch.Tensor
    assert pickle.loads(pickle.dumps(sample["boxes"])).canvas_size == (20, 24)
    for mix in v2.MixUp, v2.CutMix:
        images, labels = mix(num_classes=2)(torch.rand(2, 3, 8, 8), torch.arange(2))
        yield from {f"{mix.__name__} images": images, f"{mix.__name__} labels": labels}.items()


def files(torch, photo):
    import torchvision
    from PIL import Image

    for name in "data/cat/0.png", "data/dog/0.jpg":
        pathlib.Path(name).parent.mkdir(parents=True)
        photo.save(name)
    folder = torchvision.datasets.ImageFolder("data", torchvision.transforms.ToTensor())
    images, labels = next(iter(torch.utils.data.DataLoader(folder, 2)))
    torchvision.utils.save_image(images, "grid.png", normalize=True)
    yield from {"images": images, "labels": labels, "grid": Image.open("grid.png")}.items()
    if torch.__name__ != "torch":  # See main().
        yield "decoded", torchvision.io.decode_image("data/cat/0.png")


def models(torch, photo):
    from torchvision import models

    torch.manual_seed(0)
    x, labels = torch.randn(4, 3, 32, 32), torch.arange(4)
    vit = models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=4)
    for model in models.mobilenet_v3_small(width_mult=0.25, num_classes=4), vit:
        optimizer = torch.optim.SGD(model.parameters(), 0.001)
        for step in range(2):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(x), labels)).backward()
            optimizer.step()
            yield f"{type(model).__name__} {step}", loss.detach()
    weights = models.SqueezeNet1_1_Weights.DEFAULT
    cached = pathlib.Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    cached.parent.mkdir(parents=True)
    torch.save((trained := models.squeezenet1_1().eval()).state_dict(), cached)
    image = weights.transforms(crop_size=32, resize_size=40)(photo)[None]
    assert torch.equal(models.squeezenet1_1(weights=weights).eval()(image), trained(image))
    yield "pretrained", trained(image).detach()


def others(torch, photo):
    import einops
    import einops.layers.torch
    import safetensors.torch

    x = torch.arange(24.0).reshape(2, 3, 4).requires_grad_()
    y = einops.layers.torch.Rearrange("a b (c d) -> (b c) a d", c=2)(x)
    z = einops.repeat(einops.reduce(y, "n a d -> n d", "max"), "n d -> n d k", k=2)
    einops.einsum(z, z, "n d k, n d k ->").backward()
    yield "einops", x.grad
    tied = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    tied[1].weight = tied[0].weight
    safetensors.torch.save_model(tied, "tied.safetensors")
    assert not any(safetensors.torch.load_model(tied, "tied.safetensors"))
    mixed = {"x": x.detach()[1], "n": torch.tensor(5), "none": torch.ones(0), "mask": x > 3}
    safetensors.torch.save_file(mixed, "mixed.safetensors")
    yield from safetensors.torch.load_file("mixed.safetensors").items()
    yield "bytes", safetensors.torch.load(safetensors.torch.save(mixed))["x"]
    header = b'{"h":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}} '
    half = len(header).to_bytes(8, "little") + header + b"\xc0\x3f\x00\xc0"
    pathlib.Path("half.safetensors").write_bytes(half)
    yield "half", safetensors.torch.load_file("half.safetensors")["h"].float()


def main():
    import torch
    from PIL import Image

    pixels = np.random.default_rng(0).integers(20, 230, (20, 24, 3), np.uint8)
    results = {"photo": pixels}
    for part in transforms, files, models, others:
        for name, value in part(torch, Image.fromarray(pixels)):
            results[f"{part.__name__} {name}"] = np.asarray(value)
    np.savez("results.npz", **results)


if __name__ == "__main__":
    main()
