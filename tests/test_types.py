"""Calls that programs really make. pytest runs them, and mypy checks their types."""

import io
from typing import assert_type

import numpy as np

import tinygrad_gd as torch
from tinygrad_gd import Tensor, nn
from tinygrad_gd.nn import functional as F
from tinygrad_gd.utils.data import DataLoader, TensorDataset


def test_tensors() -> None:
    x = torch.randn(3, 4, requires_grad=True)
    for total in x.sum(axis=0), x.mean(dim=1, keepdim=True), torch.sum(x, axis=1, keepdims=True):
        assert_type(total, Tensor)
    assert_type(x.T @ x.mT.T, Tensor)
    assert_type((2 - x * 0.5) ** 2 / np.float32(3), Tensor)
    assert_type(2**x % 3, Tensor)
    assert_type(x[0, 1:].view(-1, 1).exp().float(), Tensor)
    assert_type((x == 0) | (x > 1) | (x != 2), Tensor)
    assert_type(x.size(0), int)
    assert_type(x.size(), torch.Size)
    assert_type(x.shape[0], int)
    assert_type(x.shape[1:], torch.Size)
    assert_type(x.std(0, unbiased=False), Tensor)
    assert_type(x.topk(2).indices, Tensor)
    assert_type(x.to(torch.float64).argmax(axis=1), Tensor)
    assert_type(torch.cat([x, x], dim=1).reshape((2, -1)), Tensor)
    assert_type(torch.where(x > 0, x, 0.0), Tensor)
    assert_type(torch.zeros(2, 3, dtype=torch.long, device="cpu"), Tensor)
    assert_type(torch.randint(0, 5, (2,)) + torch.arange(2) + torch.randint(5, (2,)), Tensor)
    assert_type(torch.linalg.solve(torch.eye(3), x), Tensor)
    best, places = x.max(dim=1)
    for row in x:
        row.detach().add_(best[0].item()).clamp_(min=places[0]).numpy()
    (x.squeeze(0).new_zeros(4) + x).sum().backward()


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU())
        self.heads = nn.ModuleList([nn.Linear(8, 3, device="cpu") for _ in range(2)])

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.body(x), 2).flatten(1)
        return torch.stack([head(x) for head in self.heads]).mean(0)


def test_training() -> None:
    model = Net().to(torch.device("cpu"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer)
    data = TensorDataset(torch.rand(6, 1, 4, 4), torch.arange(6) % 3)
    for x, y in DataLoader(data, batch_size=3, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        for parameter in model.eval().parameters():
            parameter -= 0.1 * parameter
    torch.save(model.state_dict(), file := io.BytesIO())
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
