"""Choose a step and a batch size for a small digit classifier by measurement."""

from sklearn.datasets import load_digits

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.training import compare_batch_sizes, gradient_noise_scale, max_stable_lr
from tinygrad_gd.utils.data import DataLoader, TensorDataset

pixels, digits = load_digits(return_X_y=True)
loader = DataLoader(TensorDataset((pixels / 16).astype("float32"), digits), 32, shuffle=True)

tg.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
problem = model, nn.CrossEntropyLoss(), loader

print(f"largest stable step at the start, for batches of 32: {max_stable_lr(*problem):.2g}")
print(f"gradient noise scale at the start: {gradient_noise_scale(*problem):.0f} rows")
comparison = compare_batch_sizes(*problem)
print(comparison)
comparison.plot("batch_sizes.png")
