"""Deterministic two-layer MLP on PyTensor's C backend; prints its losses."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.ifelse import ifelse

pytensor.config.linker = "cvm"
rng = np.random.default_rng(0)
N, D, H, K = 256, 20, 32, 4
X = rng.normal(size=(N, D))
Y = (X @ rng.normal(size=(D, K))).argmax(1).astype("int32")

x, y, lr = pt.dmatrix("x"), pt.ivector("y"), pt.dscalar("lr")
W1 = pytensor.shared(rng.normal(scale=0.1, size=(D, H)), "W1")
b1 = pytensor.shared(np.zeros(H), "b1")
W2 = pytensor.shared(rng.normal(scale=0.1, size=(H, K)), "W2")
b2 = pytensor.shared(np.zeros(K), "b2")
params = [W1, b1, W2, b2]

h = pt.tanh(x @ W1 + b1)
logits = h @ W2 + b2
logp = pt.special.log_softmax(logits, axis=1)
loss = -logp[pt.arange(y.shape[0]), y].mean() + 1e-4 * (W1**2).sum()
step = ifelse(pt.gt(loss, 0.5), lr, lr * 0.5)
updates = [(p, p - step * g) for p, g in zip(params, pytensor.grad(loss, params), strict=True)]
train = pytensor.function([x, y, lr], loss, updates=updates)

correct = pt.eq(logits.argmax(1), y).astype("int32").sum(dtype="int32")
active = pt.round(pt.sigmoid(h)).mean()
band = ((W2.T @ W2) * pt.eye(K, k=1)).sum()
evaluate = pytensor.function([x, y], [correct, active, band])

v = pt.dvector("v")
ema = pytensor.scan(
    lambda t, a: 0.9 * a + 0.1 * t, sequences=v, outputs_info=v[0], return_updates=False
)
smooth = pytensor.function([v], ema[-1])

losses = [float(train(X, Y, 0.5)) for _ in range(50)]
for i in (0, 9, 19, 29, 39, 49):
    print(f"step {i:2d} loss {losses[i]:.10f}")
c, a, b = evaluate(X, Y)
print(
    f"correct {int(c)}/{N} active {float(a):.6f} band {float(b):.8f} "
    f"ema {float(smooth(losses)):.10f}"
)
