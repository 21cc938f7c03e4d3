"""Nothing that a run depends on can change unnoticed, and threads do not disturb each other."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import vipc
from vipc.simulation.threads import one_blas_thread


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (lambda env: env.reference, "amplitude"),
        (lambda env: env, "duration"),
        (lambda env: env, "reference"),
        (lambda env: env, "mass"),
        (lambda env: env, "position_noise"),
        (lambda env: env.task, "dt"),
        (lambda env: env.task.model, "stiffness"),
        (lambda env: env.task.plant, "A"),
        (lambda env: vipc.make_controller("lqg", env), "settings"),
        (lambda env: vipc.GaussianNoise(1, 1), "deviation"),
    ],
)
def test_an_assignment_that_would_go_unnoticed_is_refused(spring, owner, name):
    with pytest.raises(AttributeError, match=f"The {name} of a .* cannot be changed"):
        setattr(owner(spring().unwrapped), name, 7.0)


def test_so_is_a_change_in_place_also_of_a_copy(spring):
    controller = vipc.make_controller("lqg", spring())
    for each in (controller, copy.deepcopy(controller)):
        with pytest.raises(vipc.VipcError, match="cannot be changed"):
            each.settings["bandwidth"] = 5
        with pytest.raises(ValueError, match="read-only"):
            each.task.reference.amplitude *= 2
    assert (
        vipc.make_controller("lqg", spring(), **controller.settings | {"bandwidth": 5}).given["bandwidth"]
        == 5
    )


def test_an_assignment_to_the_wrapper_that_make_adds_is_named(spring):
    env = spring()
    env.duration = 5
    with pytest.raises(vipc.VipcError, match=r"env\.duration has no effect"):
        vipc.simulate(env, "lqg")
    controller = vipc.make_controller("lqg", spring())
    controller.bandwidth = 3
    with pytest.raises(vipc.VipcError, match=r"controller\.bandwidth has no effect"):
        controller.reset()


def test_a_users_reference_may_change(spring):
    class Growing(vipc.Sinusoid):
        factor = 1

        def sample(self, times):
            return self.factor * super().sample(times)

    reference = Growing()
    vipc.simulate(spring(reference=reference + 1, duration=5), "reactive")
    env = spring(reference=reference, duration=5)
    first = vipc.simulate(env, "reactive").reference
    reference.factor = 2
    np.testing.assert_array_equal(vipc.simulate(env, "reactive").reference, 2 * first)


def test_threads_that_share_an_environment_and_a_controller_take_turns(spring):
    env = spring(position_noise=1e-4, duration=10)
    controller = vipc.make_controller("planning", env)

    def mae(seed):
        return vipc.simulate(env, controller if seed % 2 else "planning", seed).mae

    assert list(ThreadPoolExecutor(4).map(mae, range(8))) == list(map(mae, range(8)))


def test_blas_gets_its_threads_back_in_whatever_order_users_end():
    with threadpool_limits(2):
        before, first, second = threadpool_info(), one_blas_thread(), one_blas_thread()
        for step in (first.__enter__, second.__enter__):
            step()
        first.__exit__(None, None, None)
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {1}
        second.__exit__(None, None, None)
        assert threadpool_info() == before


def test_a_users_model_may_change():
    gravity = [-1.0]
    model = vipc.NonlinearModel(lambda q, v, u: u + gravity[0] * q)
    env = vipc.make_env("vipc/NonlinearSystem-v0", model=model, dt=0.01, duration=0.05, reference=0)
    controller = vipc.make_controller("pid", env)
    assert vipc.simulate(env, controller).status == "ok"
    gravity[0] = 3e3
    assert vipc.simulate(env, controller).status == "diverged"
