"""`TensorDataset.from_frame`, and errors that speak of a frame's own rows and columns."""

import io
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import tinygrad_gd as tg
from tinygrad_gd.training import NonFiniteLossError
from tinygrad_gd.utils.data import DataLoader, Subset, TensorDataset

from_frame = TensorDataset.from_frame


def people(**columns):
    plain = {"age": [30, 40, 50], "bmi": [20.5, 25.0, 30.5], "y": [1.0, 2.0, 4.0]}
    return pd.DataFrame(plain | columns).set_axis([900, 317, 5])


def fit(data, lr=1e-4, **options):
    model = tg.nn.Linear(2, 1)
    parts = model, tg.nn.MSELoss(), tg.optim.SGD(model.parameters(), lr), DataLoader(data, 3)
    return tg.fit(*parts, epochs=50, compile=False, **options)


@pytest.mark.parametrize("default", [tg.float32, tg.float64])
@pytest.mark.parametrize(
    "dtype", ["float64", "float16", "uint64", "bool", "Int64", "Float32", "boolean", "object"]
)
def test_any_numeric_column_becomes_the_default_dtype(dtype, default):
    tg.set_default_dtype(default)
    X, y = from_frame(people(flag=pd.Series([1, 0, 1]).astype(dtype)), "y").tensors
    assert X.tolist() == [[30, 20.5, 1], [40, 25, 0], [50, 30.5, 1]]
    assert y.tolist() == [[1], [2], [4]] and X.dtype == y.dtype == default


def test_targets_come_in_the_order_asked_for_under_any_kind_of_name():
    assert from_frame(people(), ["y", "age"]).tensors[1][0].tolist() == [1, 30]
    assert from_frame(people(y=[Decimal("1.5")] * 3), ("y",)).tensors[1][0].tolist() == [1.5]
    assert from_frame(pd.DataFrame(np.eye(3)), 0).tensors[0].tolist() == [[0, 0], [1, 0], [0, 1]]
    nested = pd.concat({"a": people(), "b": people()}, axis=1)
    assert [x.shape for x in from_frame(nested, ("b", "y")).tensors] == [(3, 5), (3, 1)]


@pytest.mark.parametrize(
    ("values", "labels", "classes"),
    [
        (["no", "yes", "maybe"], [1, 2, 0], ["maybe", "no", "yes"]),
        ([7, 3, 7], [1, 0, 1], [3, 7]),
        ([True, False, True], [1, 0, 1], [False, True]),
        (pd.Categorical(["hi", "lo", "hi"], ["lo", "mid", "hi"]), [2, 0, 2], ["lo", "mid", "hi"]),
    ],
)
def test_classes_are_numbered_and_keep_their_names(values, labels, classes):
    data = from_frame(people(y=values), "y", classes=True)
    assert data.tensors[1].tolist() == labels and data.tensors[1].dtype == tg.int64
    assert data.classes == classes


@pytest.mark.parametrize(
    "values",
    [
        ["Oslo", "Rome", "Oslo"],
        ["1st", "2nd", "crew"],
        pd.Categorical([1, 2, 1]),
        pd.to_datetime(["2020-01-02", "2020-01-05", "2021-01-01"]),
        ["2020-01-02", "2020-01-05", "2021-01-01"],
        pd.to_timedelta([1, 2, 3], "h"),
        pd.period_range("2020-01", periods=3, freq="M"),
        ["1", "2", "3"],
    ],
)
def test_the_advice_for_a_column_can_be_pasted(values):
    space = {"frame": people(other=values), "pd": pd}
    with pytest.raises(TypeError, match="row 900, column `other`") as caught:
        from_frame(space["frame"], "y")
    exec(re.search(r"(?:with|use) (\w+\S* = .*?)(, which .*)?\.$", str(caught.value))[1], space)
    assert from_frame(space["frame"], "y").tensors[0][:, 2:].std(0).min() > 0


@pytest.mark.parametrize(
    ("frame", "target", "error", "message"),
    [
        (people(bmi=[1, None, 3]), "y", ValueError, "missing in row 317, column `bmi`.*dropna"),
        (people(bmi=pd.array([True, None, True])), "y", ValueError, "row 317, column `bmi`"),
        (people(bmi=[1, 1e300, 3]), "y", ValueError, "row 317, column `bmi`.*finite float32"),
        (people(bmi=["1", "?", "3"]), "y", TypeError, r"'\?' in row 317, column `bmi`.*na_values"),
        (people(bmi=["1,5", "2,5", "3"]), "y", TypeError, "'1,5' in row 900.*decimal="),
        (people(y=["a", "b", "a"]), "y", TypeError, "classes=True"),
        (people(), "BMI ", KeyError, "Did you mean 'bmi'"),
        (people(), people().y, TypeError, "name of a column"),
        (people()[["y"]], "y", ValueError, "0 columns"),
        (people()[["y", "y", "age"]], "age", ValueError, "Two columns are named `y`"),
        ("people.csv", "y", TypeError, "read_csv"),
    ],
)
def test_bad_frame_is_named(frame, target, error, message):
    with pytest.raises(error, match=message):
        from_frame(frame, target)


def test_an_index_that_was_saved_with_the_file_does_not_become_a_feature_unseen():
    with pytest.warns(UserWarning, match="Unnamed: 0"):
        from_frame(pd.read_csv(io.StringIO(people().to_csv())), "y")


@pytest.mark.parametrize("other", ["CAT", " cat "])
def test_two_spellings_of_a_class_are_pointed_out(other):
    with pytest.warns(UserWarning, match=f"'{other}' and 'cat' in column `y`"):
        from_frame(people(y=["cat", "dog", other]), "y", classes=True)


def test_fit_names_the_label_and_the_column():
    frame = people(bmi=[1, None, 3]).astype("float32")
    by_hand = TensorDataset(frame[["age", "bmi"]], frame[["y"]])
    with pytest.raises(NonFiniteLossError, match="input has nan in row 317, column `bmi`"):
        fit(Subset(by_hand, [2, 1]))
    (held_out := from_frame(people(), "y")).tensors[1][2] = tg.inf
    with pytest.raises(NonFiniteLossError, match="target has inf in row 5, column `y`"):
        fit(from_frame(people(), "y"), validation=DataLoader(held_out))
    with pytest.raises(NonFiniteLossError, match="column `age` has mean 40"):
        fit(from_frame(people(), "y"), lr=1)


def test_validation_must_mean_the_same_by_its_columns_and_labels():
    swapped = DataLoader(from_frame(people()[["bmi", "age", "y"]], "y"))
    with pytest.raises(ValueError, match=r"validation data has \['bmi', 'age'\]"):
        fit(from_frame(people(), "y"), validation=swapped)
    train, held = (from_frame(people(y=list(y)), "y", classes=True) for y in ("abc", "aca"))
    with pytest.raises(ValueError, match=r"astype\('category"):
        fit(train, validation=DataLoader(held))


def test_a_classifier_whose_labels_were_read_as_numbers_is_told_so():
    model, loader = tg.nn.Linear(2, 5), DataLoader(from_frame(people(), "y"))
    with pytest.raises(ValueError, match="'y', classes=True"):
        tg.fit(model, tg.nn.CrossEntropyLoss(), tg.optim.SGD(model.parameters()), loader, epochs=1)
