"""Calibrate a rainfall-runoff model of three linked reservoirs against a river gauge."""
import jax
import jax.numpy as jnp
import numpy as np

HOURS = 20_000


def runoff(rates, rain):
    def hour(levels, fallen):
        drained = jax.nn.sigmoid(rates) * levels
        inflow = jnp.concatenate([fallen[None], drained[:-1]])
        return levels + inflow - drained, drained[-1]

    return jax.lax.scan(hour, jnp.zeros(3), rain)[1]


@jax.jit
def improve(rates, rain, gauge):
    misfit, slope = jax.value_and_grad(lambda r: jnp.mean((runoff(r, rain) - gauge) ** 2))(rates)
    return rates - 2.0 * slope, misfit


def main():
    rng = np.random.default_rng(1)
    rain = jnp.asarray(rng.exponential(4, HOURS) * (rng.random(HOURS) < 0.1), dtype="float32")
    gauge = runoff(jnp.array([-1.0, -2.0, -0.5]), rain)
    rates = jnp.full(3, -0.2)
    for step in range(120):
        rates, misfit = improve(rates, rain, gauge)
        if step % 40 == 0:
            print(f"step {step}: misfit {float(misfit):.4f}")
    print("rates:", " ".join(f"{rate:.2f}" for rate in np.asarray(rates)))


if __name__ == "__main__":
    main()
