"""A deterministic two-layer MLP on Kiln's engine; prints its losses."""

import numpy as np

import kiln.engine as ke

rng = np.random.default_rng(0)
N, D, H, K = 256, 20, 32, 4
X = rng.normal(size=(N, D))
Y = (X @ rng.normal(size=(D, K))).argmax(1).astype("int32")

x, y, lr = ke.input("x", "float64", 2), ke.input("y", "int32", 1), ke.input("lr", "float64")
W1 = ke.parameter(rng.normal(scale=0.1, size=(D, H)), "W1")
b1 = ke.parameter(np.zeros(H), "b1")
W2 = ke.parameter(rng.normal(scale=0.1, size=(H, K)), "W2")
b2 = ke.parameter(np.zeros(K), "b2")
params = [W1, b1, W2, b2]

h = ke.tanh(x @ W1 + b1)
logits = h @ W2 + b2
logp = ke.log_softmax(logits, axis=1)
loss = -logp[ke.arange(y.shape[0]), y].mean() + 1e-4 * (W1**2).sum()
step = ke.if_else(loss > 0.5, lr, lr * 0.5)
updates = {p: p - step * g for p, g in zip(params, ke.grad(loss, params), strict=True)}
train = ke.compile([x, y, lr], loss, updates=updates)

correct = (logits.argmax(1) == y).sum(dtype="int32")
active = ke.round(ke.sigmoid(h)).mean()
band = ((W2.T @ W2) * ke.eye(K, k=1)).sum()
evaluate = ke.compile([x, y], [correct, active, band])

v = ke.input("v", "float64", 1)
ema, _ = ke.scan(lambda a, t: (0.9 * a + 0.1 * t, None), v[0], v)
smooth = ke.compile([v], ema)

losses = [float(train(X, Y, 0.5)) for _ in range(50)]
for i in (0, 9, 19, 29, 39, 49):
    print(f"step {i:2d} loss {losses[i]:.10f}")
c, a, b = evaluate(X, Y)
print(
    f"correct {int(c)}/{N} active {float(a):.6f} band {float(b):.8f} "
    f"ema {float(smooth(losses)):.10f}"
)
