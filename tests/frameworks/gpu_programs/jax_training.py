"""Training steps of a convolution and a product, both of which XLA tunes for the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import settings

assert jax.default_backend() == "gpu"
random = np.random.default_rng(0)
images, filters, matrix = (
    random.normal(scale=0.1, size=shape).astype("float32")
    for shape in [(16, 8, 16, 16), (8, 8, 3, 3), (8 * 16 * 16, 64)]
)


def loss(weights):
    features = jnp.tanh(jax.lax.conv(images, weights[0], (1, 1), "SAME"))
    return jnp.square(features.reshape(16, -1) @ weights[1] - settings.SCALE).mean()


@jax.jit
def step(weights):
    value, slopes = jax.value_and_grad(loss)(weights)
    return value, jax.tree.map(lambda weight, slope: weight - 0.1 * slope, weights, slopes)


weights = filters, matrix
for _ in range(3):
    value, weights = step(weights)
    print(float(value))
