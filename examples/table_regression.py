"""From a CSV file to a saved model, which predicts a car's fuel economy."""

from importlib.resources import files

import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error

import tinygrad_gd as tg
from tinygrad_gd.utils.data import DataLoader, TensorDataset

names = ["cylinders", "volume", "power", "weight", "acceleration", "year", "origin", "model", "mpg"]
frame = pd.read_csv(files("mlxtend") / "data/data/autompg.csv.gz", names=names)  # 392 cars.
features = ["weight", "year", "origin"]
frame = frame[[*features, "mpg"]].sample(frac=1, random_state=0)
seen = frame[features][:300]  # Scale by the training rows alone.
frame[features] = (frame[features] - seen.mean()) / seen.std()
train, test = (TensorDataset.from_frame(part, "mpg") for part in (frame[:300], frame[300:]))

tg.manual_seed(0)
model, loss_fn = tg.nn.Linear(len(features), 1), tg.nn.MSELoss()
loader, held_out = DataLoader(train, len(train)), DataLoader(test, len(test))
optimizer = tg.optim.SGD(model.parameters(), tg.training.max_stable_lr(model, loss_fn, loader) / 2)
history = tg.fit(model, loss_fn, optimizer, loader, epochs=5000, validation=held_out, patience=20)
tg.save(model.state_dict(), "mpg.safetensors")

least_squares = LinearRegression().fit(*train.tensors)
exact = mean_squared_error(test.tensors[1], least_squares.predict(test.tensors[0]))
print(history)
print(f"held-out error: {min(history.validation_losses):.3f} (least squares: {exact:.3f})")
