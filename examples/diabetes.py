"""Linear regression on scikit-learn's diabetes data, by the plain PyTorch-style loop."""

import numpy as np
from sklearn.datasets import load_diabetes

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.utils.data import DataLoader, TensorDataset

features, progression = load_diabetes(return_X_y=True, scaled=False)
features = (features - features.mean(axis=0)) / features.std(axis=0)
X = tg.tensor(features, dtype=tg.float32)
y = tg.tensor(progression, dtype=tg.float32).reshape(-1, 1)

tg.manual_seed(0)
model = nn.Linear(10, 1)
loss_fn = nn.MSELoss()
optimizer = tg.optim.SGD(model.parameters(), lr=0.005)
loader = DataLoader(TensorDataset(X, y), batch_size=32, shuffle=True)

for _ in range(200):
    for inputs, target in loader:
        optimizer.zero_grad()
        loss = loss_fn(model(inputs), target)
        loss.backward()
        optimizer.step()

with tg.no_grad():
    descent_loss = loss_fn(model(X), y).item()
design = np.column_stack([features, np.ones(len(features))])
least_squares_loss = np.linalg.lstsq(design, progression)[1][0] / len(design)
print(f"gradient descent: mean squared error {descent_loss:.1f}")
print(f"least squares:    mean squared error {least_squares_loss:.1f}")
print(f"gap: {descent_loss / least_squares_loss - 1:.2%}")
