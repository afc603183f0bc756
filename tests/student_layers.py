"""Four layers from a course, each with the slips that students make in its backward pass.

A slip is an edit to the right source: (old text, new text, the hints that would be true of it).
"""

import numpy as np

SOFTMAX = """
def forward(W, X, y, reg):
    scores = X @ W
    scores = scores - scores.max(axis=1, keepdims=True)
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    loss = -np.log(p[np.arange(len(y)), y]).mean() + reg * np.sum(W * W)
    return loss, (W, X, y, reg, scores, p)

def backward(dout, cache):
    W, X, y, reg, scores, p = cache
    N, C = p.shape
    dscores = p.copy()
    dscores[np.arange(N), y] -= 1
    dscores /= N
    dW = X.T @ dscores
    dW += 2 * reg * W
    dX = dscores @ W.T
    return dout * dW, dout * dX
"""

BATCH_NORM = """
def forward(x, gamma, beta, eps):
    mu, var = x.mean(axis=0), x.var(axis=0)
    xhat = (x - mu) / np.sqrt(var + eps)
    return gamma * xhat + beta, (x, xhat, mu, var, gamma, eps)

def backward(dout, cache):
    x, xhat, mu, var, gamma, eps = cache
    N, D = x.shape
    dbeta = dout.sum(axis=0)
    dgamma = (dout * xhat).sum(axis=0)
    dxhat = dout * gamma
    std = np.sqrt(var + eps)
    dvar = (dxhat * (x - mu)).sum(axis=0) * -0.5 / std**3
    dmu = -dxhat.sum(axis=0) / std
    dx = dxhat / std + dvar * 2 * (x - mu) / N + dmu / N
    return dx, dgamma, dbeta
"""

CONVOLUTION = """
def forward(x, w, b, stride):
    xp = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    K = w.shape[-1]
    H, W = (xp.shape[2] - K) // stride + 1, (xp.shape[3] - K) // stride + 1
    out = np.zeros((len(x), len(w), H, W))
    for row in range(H):
        for col in range(W):
            patch = xp[:, :, row * stride : row * stride + K, col * stride : col * stride + K]
            out[:, :, row, col] = np.einsum("nchw,fchw->nf", patch, w) + b
    return out, (xp, w, stride)

def backward(dout, cache):
    xp, w, stride = cache
    N, F, H, W = dout.shape
    K = w.shape[-1]
    dxp, dw = np.zeros_like(xp), np.zeros_like(w)
    db = dout.sum(axis=(0, 2, 3))
    for i in range(H):
        for j in range(W):
            top, left = i * stride, j * stride
            g = dout[:, :, i, j]
            window = xp[:, :, top : top + K, left : left + K]
            dw += np.einsum("nf,nchw->fchw", g, window)
            dxp[:, :, top : top + K, left : left + K] += np.einsum("nf,fchw->nchw", g, w)
    dx = dxp[:, :, 1:-1, 1:-1]
    return dx, dw, db
"""

LSTM_STEP = """
def forward(x, prev_h, prev_c, Wx, Wh, b):
    a = x @ Wx + prev_h @ Wh + b
    ai, af, ao, ag = np.split(a, 4, axis=1)
    i, f, o = (1 / (1 + np.exp(-z)) for z in (ai, af, ao))
    g = np.tanh(ag)
    c = f * prev_c + i * g
    h = o * np.tanh(c)
    return h, c, (x, prev_h, prev_c, Wx, Wh, ai, af, ao, ag, i, f, o, g, c, h)

def backward(dh, dnext_c, cache):
    x, prev_h, prev_c, Wx, Wh, ai, af, ao, ag, i, f, o, g, c, h = cache
    dc = dnext_c + dh * o * (1 - np.tanh(c) ** 2)
    di = dc * g * i * (1 - i)
    df = dc * prev_c * f * (1 - f)
    do = dh * np.tanh(c) * o * (1 - o)
    dg = dc * i * (1 - g**2)
    da = np.hstack([di, df, do, dg])
    dx, dprev_h, dprev_c = da @ Wx.T, da @ Wh.T, dc * f
    dWx, dWh, db = x.T @ da, prev_h.T @ da, da.sum(axis=0)
    return dx, dprev_h, dprev_c, dWx, dWh, db
"""

LAYERS = {
    "softmax loss": SOFTMAX,
    "batch norm": BATCH_NORM,
    "convolution": CONVOLUTION,
    "LSTM step": LSTM_STEP,
}


def inputs_of(layer, seed):
    """Return a layer's inputs. Their sizes and scale depend on the seed."""
    rng = np.random.default_rng([2, seed])
    N, D, H = 4 + seed % 3, 5 + seed % 2, 3 + seed // 3 % 2
    shapes = {
        "softmax loss": [(D, H), (N, D)],
        "batch norm": [(N, D), (D,), (D,)],
        "convolution": [(2, 2, 5, 5), (H, 2, 3, 3), (H,)],
        "LSTM step": [(N, D), (N, H), (N, H), (D, 4 * H), (H, 4 * H), (4 * H,)],
    }
    arrays = [rng.normal(size=shape) * (1, 0.5, 2)[seed % 3] for shape in shapes[layer]]
    options = {
        "softmax loss": [rng.permutation(np.arange(N) % H), 0.05],
        "batch norm": [1e-5],
        "convolution": [1 + seed % 2],
    }
    return arrays + options.get(layer, [])


def build(layer, old="", new=""):
    """Return the layer's forward and backward, with `old` replaced by `new` in the backward."""
    forward, backward = LAYERS[layer].split("def backward")
    assert not old or backward.count(old) == 1, old
    names = {"np": np}
    exec(f"{forward}def backward{backward.replace(old, new) if old else backward}", names)
    return names["forward"], names["backward"]


# The hints were developed on these.
TUNING = {
    "softmax loss": [
        ("dscores /= N", "pass", {"factor"}),
        ("dscores /= N", "dscores /= C", {"factor"}),
        ("dW += 2 * reg * W", "pass", {"penalty term"}),
        ("2 * reg * W", "reg * W", {"penalty term"}),
        ("y] -= 1", "y] += 1", {"constant term"}),
        ("dscores[np.arange(N), y] -= 1", "pass", {"constant term"}),
        ("dscores /= N", "dscores /= -N", {"sign", "factor"}),
        ("dscores[np.arange(N), y]", "dscores[:, y]", {"constant term"}),
        ("dout * dW, dout * dX", "dW, dX", {"ignored gradient"}),
        ("X.T @ dscores", "X[:-1].T @ dscores[:-1]", set()),
        ("dscores /= N", "dscores /= N * N", {"factor"}),
        ("dscores /= N", "dscores /= p.size", {"factor"}),
        ("dW += 2 * reg * W", "dW -= 2 * reg * W", {"penalty term"}),
        ("2 * reg * W", "2 * reg * W / N", {"penalty term"}),
        ("2 * reg * W", "2 * reg * np.sum(W)", set()),
        ("dW += 2 * reg * W", "dW = 2 * reg * W", set()),
        ("p.copy()", "np.exp(scores)", set()),
        ("p.copy()", "p * (1 - p)", set()),
        ("np.arange(N), y", "np.arange(N), y - 1", {"constant term"}),
        ("np.arange(N), y", "np.arange(N - 1), y[:-1]", {"constant term"}),
        ("dscores @ W.T", "dscores @ W.T / N", {"factor"}),
        ("dout * dW,", "dout * dW.T,", {"transpose"}),
    ],
    "batch norm": [
        ("np.sqrt(var + eps)", "np.sqrt(var)", {"epsilon"}),
        (" + dmu / N", "", {"mean term"}),
        (" + dvar * 2 * (x - mu) / N", "", {"variance term"}),
        (" + dvar * 2 * (x - mu) / N + dmu / N", "", {"off-diagonal", "variance term"}),
        ("dout * gamma", "dout", {"varying factor"}),
        ("dvar * 2 *", "dvar *", {"variance term"}),
        ("dout.sum(axis=0)", "dout.mean(axis=0)", {"missing sum", "factor"}),
        ("(dout * xhat)", "(dout * x)", set()),
        ("dmu / N", "dmu", {"mean term"}),
        ("dx, dgamma, dbeta", "dx, dbeta, dgamma", {"swapped inputs"}),
        ("np.sqrt(var + eps)", "np.sqrt(var) + eps", {"epsilon"}),
        ("np.sqrt(var + eps)", "var + eps", set()),
        ("(x - mu) / N", "(x - mu) / (N - 1)", {"variance term"}),
        ("* -0.5", "* 0.5", {"variance term"}),
        ("std**3", "std**2", {"variance term"}),
        ("dmu = -dxhat", "dmu = dxhat", {"mean term"}),
        ("dmu = -dxhat", "dmu = -dout", {"mean term"}),
        ("dvar * 2 * (x - mu)", "dvar * 2 * x", {"mean term"}),
        ("(dout * xhat)", "(dout * (x - mu))", {"varying factor"}),
        ("(dout * xhat).sum(axis=0)", "(dout * xhat).mean(axis=0)", {"factor", "missing sum"}),
        ("dout.sum(axis=0)", "dout", {"missing sum"}),
        ("dxhat / std +", "dxhat +", set()),
    ],
    "convolution": [
        ("dw +=", "dw =", {"missing terms"}),
        ("left + K] +=", "left + K] =", {"missing terms"}),
        ("range(H)", "range(H - 1)", {"missing terms"}),
        ("1:-1, 1:-1", ":-2, :-2", {"misplaced"}),
        ("g, w)", "g, w[:, :, ::-1, ::-1])", {"misplaced"}),
        ("i * stride, j * stride", "i, j", {"misplaced"}),
        ("dout.sum(axis=(0, 2, 3))", "dout.mean(axis=(0, 2, 3))", {"factor", "missing sum"}),
        ("dx, dw, db", "dx, dw / N, db", {"factor"}),
        ("dout.sum(axis=(0, 2, 3))", "dout[0].sum(axis=(1, 2))", {"missing terms"}),
        ('"nf,nchw->fchw"', '"nf,nchw->fcwh"', {"transpose", "misplaced"}),
        ("range(W)", "range(1, W)", {"missing terms"}),
        ("1:-1, 1:-1", "2:, 2:", {"misplaced"}),
        ("dxp[:, :, 1:-1, 1:-1]", "dxp", {"padding"}),
        ("dout[:, :, i, j]", "dout[:, :, j, i]", {"misplaced", "transpose"}),
        ("i * stride, j * stride", "j * stride, i * stride", {"misplaced", "transpose"}),
        ("dx, dw, db", "dx, dw[:, :, ::-1, ::-1], db", {"misplaced"}),
        ("dx, dw, db", "dx, dw / (H * W), db", {"factor"}),
        ("g, window)", "g[:1], window[:1])", {"missing terms"}),
        ("g, w)", "g[:, -1:], w[-1:])", {"missing terms"}),
        ("dout.sum(axis=(0, 2, 3))", "dout[:, :, -1, -1].sum(axis=0)", {"missing terms"}),
        ("dout.sum(axis=(0, 2, 3))", "np.full(F, dout.sum())", {"extra terms"}),
        ("np.zeros_like(xp)", "xp.copy()", {"not linear"}),
    ],
    "LSTM step": [
        ("(1 - g**2)", "g * (1 - g)", set()),
        ("dnext_c + dh", "dh", {"missing terms"}),
        ("np.tanh(c) ** 2", "np.tanh(c)", set()),
        ("dc * prev_c", "dc * c", set()),
        ("[di, df, do, dg]", "[di, df, dg, do]", {"misplaced"}),
        ("dc * f\n", "dnext_c * f\n", {"missing terms"}),
        ("prev_h.T @ da", "h.T @ da", set()),
        ("da.sum(axis=0)", "da.mean(axis=0)", {"factor", "missing sum"}),
        (" * o * (1 - o)", "", set()),
        ("i * (1 - i)", "ai * (1 - ai)", set()),
        ("(1 - g**2)", "(1 - np.tanh(g) ** 2)", set()),
        ("(1 - g**2)", "(1 + g**2)", set()),
        ("dh * o * (1 -", "dh * (1 -", set()),
        ("dnext_c + dh * o * (1 - np.tanh(c) ** 2)", "dnext_c", {"missing terms"}),
        ("dh * np.tanh(c) * o", "dh * c * o", set()),
        ("dh * np.tanh(c) * o", "dc * np.tanh(c) * o", set()),
        ("f * (1 - f)", "f * (f - 1)", {"partial factor"}),
        ("dc * g * i", "dc * i", set()),
        ("[di, df, do, dg]", "[df, di, do, dg]", {"misplaced"}),
        ("dc * f\n", "dc\n", {"varying factor"}),
        ("da.sum(axis=0)", "da[-1]", {"missing sum", "missing terms"}),
        ("dx, dprev_h, dprev_c, dWx", "dx, dprev_c, dprev_h, dWx", {"swapped inputs"}),
    ],
}

# These were labelled before they were first run, and no hint was changed for them. Keep it so.
HELD_OUT = {
    "softmax loss": [
        ("dscores /= N", "dscores *= N", {"factor"}),
        ("dscores /= N", "dscores /= N - 1", {"factor"}),
        ("2 * reg * W", "2 * W", {"penalty term"}),
        ("2 * reg * W", "0.5 * reg * W", {"penalty term"}),
        ("2 * reg * W", "reg * W * W", {"penalty term"}),
        ("dW += 2 * reg * W", "dW += 2 * reg * W; dW /= N", {"factor"}),
        ("y] -= 1", "y] = -1", set()),
        ("y] -= 1", "y] -= 1 / N", {"constant term"}),
        ("dscores[np.arange(N), y] -= 1", "dscores -= 1", {"constant term"}),
        ("p.copy()", "scores.copy()", set()),
        ("X.T @ dscores", "X.T @ p / N", {"constant term"}),
        ("X.T @ dscores", "-X.T @ dscores", {"sign", "factor"}),
    ],
    "batch norm": [
        ("std**3", "(var**1.5)", {"epsilon"}),
        ("* -0.5", "* -1", {"variance term"}),
        ("/ std**3", "/ std", {"variance term"}),
        ("(dxhat * (x - mu))", "(dxhat * xhat)", {"variance term"}),
        ("(dxhat * (x - mu)).sum(axis=0)", "(dxhat * (x - mu)).mean(axis=0)", {"variance term"}),
        ("dmu / N", "dmu / D", {"mean term"}),
        ("-dxhat.sum(axis=0) / std", "-dxhat.sum(axis=0)", {"mean term"}),
        ("-dxhat.sum(axis=0)", "-dxhat.sum()", {"mean term", "extra terms"}),
        ("dout * gamma", "dout / gamma", {"varying factor"}),
        ("dout * gamma", "dout * xhat", set()),
        ("(dout * xhat).sum(axis=0)", "xhat.sum(axis=0) * dout.sum(axis=0)", {"zero"}),
        ("dout.sum(axis=0)", "np.ones(D)", {"ignored gradient"}),
    ],
    "convolution": [
        ("range(W)", "range(W - 1)", {"missing terms"}),
        ("range(H)", "range(0, H, 2)", {"missing terms"}),
        ("i * stride, j * stride", "i * stride, j", {"misplaced"}),
        ("1:-1, 1:-1", "1:-1, :-2", {"misplaced"}),
        ("dout[:, :, i, j]", "dout[:, :, i, i]", {"misplaced"}),
        ("dout[:, :, i, j]", "dout[:, :, -1 - i, -1 - j]", {"misplaced"}),
        ("g, w)", "g, w.mT)", {"misplaced", "transpose"}),
        ("g, window)", "g, window) / K**2", {"factor"}),
        ("g, window)", "np.ones_like(g), window)", {"ignored gradient"}),
        ("np.zeros_like(w)", "np.ones_like(w)", {"not linear"}),
        ("axis=(0, 2, 3))", "axis=(2, 3))", {"missing sum"}),
        ("axis=(0, 2, 3))", "axis=(0, 2, 3)) / N", {"factor"}),
    ],
    "LSTM step": [
        ("(1 - g**2)", "(1 - ag**2)", set()),
        ("dc * i * (1 - g**2)", "dc * i", set()),
        ("(1 - np.tanh(c) ** 2)", "(1 - c**2)", set()),
        ("(1 - np.tanh(c) ** 2)", "(1 - h**2)", set()),
        ("dnext_c + dh", "dnext_c * dh", {"not linear"}),
        ("dc * prev_c", "dnext_c * prev_c", {"missing terms"}),
        ("o * (1 - o)", "o", set()),
        ("dc * g * i * (1 - i)", "dc * g * f * (1 - f)", set()),
        ("[di, df, do, dg]", "[di, df, dg, do][::-1]", {"misplaced"}),
        ("dc * f\n", "dc * i\n", {"varying factor"}),
        ("prev_h.T @ da", "prev_c.T @ da", set()),
        ("x.T @ da", "x.T @ da / len(x)", {"factor"}),
    ],
}
