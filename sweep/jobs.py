"""A small real job for each library. `python jobs.py NAME [DIR ...]` runs one, with the packages in those directories.

A job uses only what every release of its library since 2024 has, so that a failure is the pair's and not the job's.
It is remembered by its source, so it imports what it needs itself and shares no helpers.
"""

from __future__ import annotations

import site
import sys
from collections.abc import Callable

Job = Callable[[], None]
JOBS: dict[str, Job] = {}


def job(library: str) -> Callable[[Job], Job]:
    return lambda function: JOBS.setdefault(library, function)


@job("jax")
def differentiate_and_solve() -> None:
    import jax
    import jax.numpy as jnp
    import jax.scipy.linalg

    assert jax.jit(jax.grad(lambda x: x * x))(3.0) == 6
    assert jax.scipy.linalg.solve(2 * jnp.eye(2), jnp.ones(2))[0] == 0.5
    assert jax.random.normal(jax.random.PRNGKey(0), (2,)).reshape(2, 1).shape == (2, 1)


@job("flax")
def train_and_checkpoint_a_layer() -> None:
    import tempfile

    import jax
    import numpy as np
    import optax
    from flax import linen, nnx
    from flax.training import checkpoints, train_state

    x = np.ones((1, 2), "float32")
    layer = linen.Dense(2, kernel_init=linen.initializers.ones)
    params = layer.init(jax.random.PRNGKey(0), x)
    state = train_state.TrainState.create(apply_fn=layer.apply, params=params, tx=optax.sgd(0.5))
    state = state.apply_gradients(grads=jax.grad(lambda p: layer.apply(p, x).sum())(params))
    with tempfile.TemporaryDirectory() as directory:
        checkpoints.save_checkpoint(directory, state.params, step=1)
        assert checkpoints.restore_checkpoint(directory, params)["params"]["kernel"][0, 0] == 0.5
    module = nnx.Linear(2, 2, kernel_init=linen.initializers.ones, rngs=nnx.Rngs(0))
    assert nnx.jit(lambda m: m(x))(module)[0, 0] == 2


@job("optax")
def take_an_adam_step() -> None:
    import jax
    import jax.numpy as jnp
    import optax

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 10)))

    @jax.jit
    def step(params):
        gradient = jax.grad(lambda p: optax.l2_loss(p).sum())(params)
        updates, _ = optimizer.update(gradient, optimizer.init(params), params)
        return optax.apply_updates(params, updates)

    assert step(jnp.ones(2))[0] < 1


@job("orbax-checkpoint")
def save_and_restore() -> None:
    import tempfile

    import jax.numpy as jnp
    import orbax.checkpoint as ocp

    with tempfile.TemporaryDirectory() as directory, ocp.CheckpointManager(directory) as manager:
        manager.save(1, args=ocp.args.StandardSave({"w": jnp.arange(3.0)}))
        manager.wait_until_finished()
        assert manager.restore(1, args=ocp.args.StandardRestore({"w": jnp.zeros(3)}))["w"][2] == 2


@job("dm-haiku")
def apply_a_haiku_layer() -> None:
    import haiku as hk
    import jax
    import jax.numpy as jnp

    model = hk.transform(lambda x: hk.Linear(2, w_init=jnp.ones)(x).sum())
    x = jnp.ones((1, 2))
    params = model.init(jax.random.PRNGKey(0), x)
    assert jax.jit(jax.grad(model.apply))(params, None, x)["linear"]["w"][0, 0] == 1


@job("equinox")
def differentiate_an_equinox_layer() -> None:
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    @eqx.filter_jit
    def gradient(key):
        return eqx.filter_grad(lambda layer: layer(jnp.ones(2)).sum())(eqx.nn.Linear(2, 2, key=key))

    assert gradient(jax.random.PRNGKey(0)).weight[0, 0] == 1


@job("chex")
def check_a_dataclass() -> None:
    import chex
    import jax
    import jax.numpy as jnp

    @chex.dataclass
    class State:
        x: object

    double = jax.jit(chex.assert_max_traces(lambda state: state.replace(x=2 * state.x), n=1))
    chex.assert_trees_all_close(double(State(x=jnp.ones(2))), State(x=jnp.full(2, 2.0)))


@job("diffrax")
def integrate_a_decay() -> None:
    import diffrax

    solution = diffrax.diffeqsolve(diffrax.ODETerm(lambda t, y, _: -y), diffrax.Heun(), 0, 1, 0.1, 1.0)
    assert abs(solution.ys[0] - 0.368) < 0.01


@job("numpyro")
def fit_a_mean() -> None:
    import jax
    import numpyro
    from numpyro.distributions import Normal
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def model():
        numpyro.sample("y", Normal(numpyro.sample("mean", Normal(0, 1)), 1), obs=2.0)

    svi = SVI(model, autoguide.AutoDelta(model), numpyro.optim.SGD(0.2), Trace_ELBO())
    assert abs(svi.run(jax.random.PRNGKey(0), 20, progress_bar=False).params["mean_auto_loc"] - 1) < 0.01


@job("blackjax")
def take_an_hmc_step() -> None:
    import blackjax
    import jax
    import jax.numpy as jnp

    hmc = blackjax.hmc(lambda x: -(x * x).sum(), 0.01, jnp.ones(1), 2)
    _, info = jax.jit(lambda key: hmc.step(key, hmc.init(jnp.ones(1))))(jax.random.PRNGKey(0))
    assert info.acceptance_rate > 0.9


@job("distrax")
def transform_a_distribution() -> None:
    import distrax
    import jax

    def density(x):
        return distrax.Transformed(distrax.Normal(0.0, 1.0), distrax.Tanh()).log_prob(x)

    assert abs(jax.jit(density)(0.0) + 0.919) < 0.01


@job("rlax")
def compute_a_td_error() -> None:
    import jax
    import jax.numpy as jnp
    import rlax

    assert jax.jit(rlax.q_learning)(jnp.zeros(2), 0, 1.0, 0.5, jnp.ones(2)) == 1.5


@job("jaxtyping")
def check_shapes() -> None:
    import jax
    import jax.numpy as jnp
    from jaxtyping import Array, Float, PyTree, jaxtyped

    @jax.jit
    @jaxtyped(typechecker=None)
    def agree(x, y):
        return isinstance(x, Float[Array, "2"]) and isinstance([y], PyTree[Float[Array, "2"]])

    assert agree(jnp.ones(2), jnp.ones(2))
    assert not agree(jnp.ones(2), jnp.ones(3))


@job("jaxopt")
def descend() -> None:
    import jaxopt

    assert abs(jaxopt.GradientDescent(lambda x: (x - 2) ** 2, stepsize=0.4, maxiter=20).run(0.0).params - 2) < 0.01


@job("lineax")
def solve_a_system() -> None:
    import jax.numpy as jnp
    import lineax

    assert lineax.linear_solve(lineax.MatrixLinearOperator(2 * jnp.eye(2)), jnp.ones(2)).value[0] == 0.5


@job("optimistix")
def find_a_root() -> None:
    import jax.numpy as jnp
    import optimistix

    root = optimistix.root_find(lambda y, _: y * y - 4, optimistix.Newton(1e-4, 1e-4), jnp.array(1.0))
    assert abs(root.value - 2) < 0.01


@job("ott-jax")
def transport_points() -> None:
    import jax
    import jax.numpy as jnp
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers import linear

    plan = jax.jit(lambda x: linear.solve(PointCloud(x, x + 1, epsilon=1.0)).matrix)(jnp.eye(2))
    assert abs(plan.sum() - 1) < 0.01


@job("brax")
def drop_a_ball() -> None:
    import jax
    import jax.numpy as jnp
    from brax.io import mjcf
    from brax.spring import pipeline

    ball = mjcf.loads('<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>')
    state = jax.jit(lambda q: pipeline.step(ball, pipeline.init(ball, q, jnp.zeros(6)), jnp.zeros(0)))(ball.init_q)
    assert state.qd[2] < 0


@job("jraph")
def pass_messages() -> None:
    import jax
    import jax.numpy as jnp
    import jraph

    graph = jraph.get_fully_connected_graph(2, 1, node_features=jnp.ones((2, 1)))
    convolve = jraph.GraphConvolution(lambda nodes: nodes, symmetric_normalization=False)
    assert jax.jit(convolve)(graph).nodes[0, 0] == 2


@job("e3nn-jax")
def multiply_irreps() -> None:
    import e3nn_jax as e3nn
    import jax
    import jax.numpy as jnp

    vector = e3nn.IrrepsArray("1o", jnp.ones(3))
    assert jax.jit(e3nn.tensor_product)(vector, vector).irreps == "0e + 1e + 2e"


@job("keras")
def train_a_keras_model() -> None:
    import os

    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mse")
    assert model.train_on_batch(np.ones((1, 2)), np.zeros((1, 1))) == 4


@job("tensorflow-probability")
def score_on_the_jax_substrate() -> None:
    import jax
    from tensorflow_probability.substrates import jax as tfp

    assert jax.jit(jax.grad(lambda x: tfp.distributions.Normal(0.0, 1.0).log_prob(x)))(1.0) == -1


@job("clu")
def average_a_metric() -> None:
    import jax
    import jax.numpy as jnp
    from clu import metrics

    average = jax.jit(metrics.Average.from_model_output)
    assert average(jnp.ones(2)).merge(average(jnp.zeros(2))).compute() == 0.5


@job("interpax")
def interpolate() -> None:
    import interpax
    import jax.numpy as jnp

    x = jnp.arange(4.0)
    assert interpax.interp1d(jnp.array([1.5]), x, 2 * x, method="linear")[0] == 3


@job("flashbax")
def replay_an_item() -> None:
    import flashbax
    import jax
    import jax.numpy as jnp

    buffer = flashbax.make_item_buffer(max_length=2, min_length=1, sample_batch_size=1)
    state = buffer.add(buffer.init({"x": jnp.zeros(1)}), {"x": jnp.ones(1)})
    assert jax.jit(buffer.sample)(state, jax.random.PRNGKey(0)).experience["x"][0, 0] == 1


@job("mctx")
def search_a_tree() -> None:
    import jax
    import jax.numpy as jnp
    import mctx

    logits, zero = jnp.zeros((1, 2)), jnp.zeros(1)
    root = mctx.RootFnOutput(prior_logits=logits, value=zero, embedding=zero)

    def step(params, key, action, state):
        return mctx.RecurrentFnOutput(reward=1.0 * action, discount=zero, prior_logits=logits, value=zero), state

    search = jax.jit(lambda key: mctx.gumbel_muzero_policy((), key, root, step, num_simulations=2))
    assert search(jax.random.PRNGKey(0)).action[0] == 1


@job("flowjax")
def score_a_flow() -> None:
    import jax
    from flowjax.bijections import Affine
    from flowjax.distributions import StandardNormal, Transformed

    assert abs(jax.jit(lambda x: Transformed(StandardNormal(), Affine(1.0)).log_prob(x))(1.0) + 0.919) < 0.01


@job("tinygp")
def score_a_process() -> None:
    import jax
    import jax.numpy as jnp
    import tinygp

    score = jax.jit(lambda x: tinygp.GaussianProcess(tinygp.kernels.ExpSquared(), x).log_probability(x))
    assert abs(score(jnp.zeros(1)) + 0.919) < 0.01


@job("jaxlie")
def turn_a_vector() -> None:
    import jax
    import jax.numpy as jnp
    import jaxlie

    turn = jax.jit(lambda rotation: rotation @ jnp.array([1.0, 0.0, 0.0]))
    assert abs(turn(jaxlie.SO3.from_z_radians(jnp.pi / 2))[1] - 1) < 0.01


@job("penzai")
def name_axes() -> None:
    import jax
    import jax.numpy as jnp
    from penzai import pz

    total = jax.jit(lambda array: array.untag("row").sum().unwrap())
    assert total(pz.nx.wrap(jnp.ones(2), "row")) == 2


@job("jax-md")
def add_up_an_energy() -> None:
    import jax
    import jax.numpy as jnp
    from jax_md import energy, space

    displacement, _ = space.free()
    assert abs(jax.jit(energy.soft_sphere_pair(displacement))(jnp.array([[0, 0], [0, 0.5]])) - 0.125) < 0.01


@job("mujoco-mjx")
def fall_under_gravity() -> None:
    import jax
    import mujoco
    from mujoco import mjx

    world = '<mujoco><worldbody><body><joint type="slide"/><geom size="1"/></body></worldbody></mujoco>'
    model = mjx.put_model(mujoco.MjModel.from_xml_string(world))
    assert jax.jit(mjx.step)(model, mjx.make_data(model)).qvel[0] < 0


@job("dynamax")
def filter_a_chain() -> None:
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_filter

    assert hmm_filter(jnp.full(2, 0.5), jnp.eye(2), jnp.zeros((2, 2))).filtered_probs[1, 0] == 0.5


@job("kfac-jax")
def multiply_by_a_curvature() -> None:
    import jax
    import jax.numpy as jnp
    import kfac_jax

    def loss(params, batch):
        kfac_jax.register_squared_error_loss(params * batch, batch)
        return ((params * batch - batch) ** 2).sum()

    curvature, one = kfac_jax.ImplicitExactCurvature(loss), jnp.ones((1, 1))
    assert jax.jit(lambda params: curvature.multiply_ggn((params, one), one))(one)[0, 0] == 2


if __name__ == "__main__":
    library, *directories = sys.argv[1:]
    # PYTHONPATH would put them before the standard library, which an installed backport must not hide.
    for directory in directories:
        site.addsitedir(directory)
    JOBS[library]()
