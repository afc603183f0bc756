"""Each mistake gets an error that names the values and the remedy."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from support import leaf, regression_loader

import tinygrad_gd as tg
from tinygrad_gd import nn
from tinygrad_gd.optim import SGD
from tinygrad_gd.utils.data import DataLoader, TensorDataset


def fit(loader, loss_fn=None, optimizer=None, epochs=1):
    model = nn.Linear(3, 1)
    optimizer = optimizer or SGD(model.parameters())
    tg.fit(model, loss_fn or nn.MSELoss(), optimizer, loader, epochs=epochs)


MISTAKES = [
    (lambda: TensorDataset(np.ones((5, 2)), np.ones(4)), ValueError, r"\(5, 2\), \(4,\).*together"),
    (lambda: DataLoader([1], batch_size=0), ValueError, "batch_size=0.*Use 1"),
    (lambda: DataLoader([1], batch_size=2.5), ValueError, "batch_size=2.5"),
    (lambda: DataLoader(TensorDataset(np.ones((0, 2)))), ValueError, "0 rows.*Check"),
    (lambda: SGD([leaf(1.0)], lr=-0.1), ValueError, "learning rate: lr=-0.1.*0 or more"),
    (lambda: SGD([{"params": [leaf(1.0)], "lr": tg.nan}]), ValueError, "lr=nan"),
    (lambda: SGD([leaf(1.0)], nesterov=True), ValueError, "momentum=0"),
    (lambda: SGD([leaf(1.0)] * 2), ValueError, "listed twice"),
    (
        lambda: TensorDataset(pd.DataFrame({"a": [1], "town": ["Oslo"]})),
        TypeError,
        "'town'.*'Oslo'.*get_dummies",
    ),
    (
        lambda: TensorDataset(pd.DataFrame({"day": pd.to_datetime(["2020-01-02"])})),
        TypeError,
        "'day'",
    ),
    (lambda: TensorDataset(np.array([[1, "x"]], object)), TypeError, "'x'.*Encode"),
    (lambda: TensorDataset(np.ma.masked_equal([1, -999], -999)), ValueError, "filled"),
    (lambda: TensorDataset(csr_matrix(np.eye(2))), TypeError, "csr_matrix.*toarray"),
    (lambda: tg.tensor([[1, 2], [3]]), ValueError, "same length"),
    (
        lambda: nn.Linear(2, 1)(tg.ones(1, 2).double()),
        RuntimeError,
        r"float64.*float32.*\.float\(\)",
    ),
    (lambda: nn.Linear(2, 1)(tg.ones(4, 3)), RuntimeError, r"\(4, 3\).*expects 2"),
    (lambda: nn.Linear(2, 1)(np.ones((4, 2))), TypeError, "ndarray.*tensor"),
    (
        lambda: nn.MSELoss()(tg.ones(4, 1), tg.ones(4)),
        ValueError,
        r"\(4, 1\).*\(4,\).*reshape\(-1, 1\)",
    ),
    (lambda: nn.MSELoss()(tg.ones(4), tg.ones(4, 1)), ValueError, r"reshape\(-1,\)"),
    (lambda: nn.BCELoss()(tg.ones(2) * 3, tg.ones(2)), RuntimeError, "3.*Sigmoid"),
    (lambda: leaf([1.0, 2.0]).backward(), RuntimeError, r"\(2,\).*mean"),
    (lambda: tg.ones(1).backward(), RuntimeError, "requires_grad=True"),
    (lambda: tg.ones(2) + tg.ones(3), RuntimeError, r"\(2,\) and \(3,\)"),
    (lambda: fit(regression_loader(batch_size=99, drop_last=True)), ValueError, "drop_last"),
    (lambda: fit(DataLoader(TensorDataset(np.ones((4, 3))))), TypeError, "length 1.*TensorDataset"),
    (lambda: fit(regression_loader(), epochs=-1), ValueError, "epochs=-1"),
    (
        lambda: fit(regression_loader(), optimizer=SGD([leaf(1.0)])),
        ValueError,
        "none of this model",
    ),
    (lambda: fit(regression_loader(), loss_fn=lambda a, b: 1.0), TypeError, "not float"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_error_names_the_values_and_the_remedy(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_state_dict_that_does_not_fit_changes_nothing():
    model = nn.Linear(2, 1)
    before = model.weight.tolist()
    with pytest.raises(RuntimeError, match="size mismatch for bias"):
        model.load_state_dict({"weight": tg.ones(1, 2), "bias": tg.ones(2)})
    assert model.weight.tolist() == before
