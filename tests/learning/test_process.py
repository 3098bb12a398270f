"""The Gaussian process against its textbook form, and its tuning against numerical derivatives."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.learning.economies import adds_to
from econml_lite.learning.features import Features, PlainColumns
from econml_lite.learning.folds import Split
from econml_lite.learning.kernel import Shapes
from econml_lite.learning.kernel_tuning import Sample, Target, _Likelihood
from econml_lite.learning.process import Process, Question, TunedKernels, affordable_rank
from econml_lite.learning.steps import Condition, Step, find_steps


def features_of(x, weights=None):
    names = [f"x{j}" for j in range(x.shape[1])]
    return Features([PlainColumns(names, x, np.empty(0, dtype=int))], weights)


def test_the_likelihoods_gradient_is_its_numerical_derivative():
    random = np.random.default_rng(0)
    x, arm = np.c_[random.normal(size=(40, 2)), random.integers(2, size=40)], np.arange(40) >= 25
    sample = Sample(x, random.uniform(1, 2, 40), [np.arange(40) % 3], [np.arange(40) // 4])
    targets = [
        Target(random.normal(size=40), np.c_[np.ones(40), arm], [slice(0, 25), slice(25, 40)]),
        Target(random.normal(size=40), np.ones((40, 1))),
    ]
    shapes = Shapes.of(x).with_steps([Step((Condition(0, 0.2, True),))])
    likelihood = _Likelihood(sample, shapes, targets)
    at = likelihood.prior_mean + random.normal(size=len(likelihood.prior_mean)) / 2
    nudges = 1e-5 * np.eye(len(at))
    slopes = [(likelihood(at + h).loss - likelihood(at - h).loss) / 2e-5 for h in nudges]
    np.testing.assert_allclose(likelihood(at).slopes().gradient, slopes, atol=1e-5)


def test_held_out_predictions_are_the_posterior_means_of_the_full_kernel():
    random = np.random.default_rng(1)
    x, weights = random.normal(size=(120, 2)), random.uniform(0.5, 2, 120)
    y = np.sin(2 * x[:, 0]) * x[:, 1] + random.normal(size=120) / 3
    features, fold = features_of(x, weights), np.arange(120) % 5
    tuned = TunedKernels.of(features, [Question(y)])
    ((stored,),) = tuned.features(features)
    ours = Process.of(features, stored).held_out(Split.one_way(fold, 5), y[:, None])[:, 0]

    points = tuned.shapes(x)
    kernel = tuned.priors[0].kernels[0](points, points) + 1e6
    noise = np.mean(weights**2) / weights.mean() / weights
    for seen in (fold != k for k in range(5)):
        dual = np.linalg.solve(kernel[seen][:, seen] + np.diag(noise[seen]), y[seen])
        np.testing.assert_allclose(ours[~seen], kernel[~seen][:, seen] @ dual, atol=0.01)


def test_a_jump_is_found_and_noise_is_not_taken_for_one():
    random = np.random.default_rng(2)
    x, noise = random.random((400, 4)), random.standard_t(3, 400)
    corner, lines = (x[:, 0] > 0.4) & (x[:, 2] < 0.7), np.c_[np.ones(400), x]
    assert find_steps(x, x[:, 1] + noise, lines) == []
    step, *_ = find_steps(x, 5 * corner + x[:, 1] + noise, lines)
    assert np.mean(step(x) == corner) > 0.99


def test_the_rank_falls_as_the_rows_grow_until_there_is_no_kernel():
    ranks = [affordable_rank(features_of(np.empty((n, 1)))) for n in (500, 20_000, 200_000, 10**6)]
    assert ranks == [400, 200, 20, 0]


def test_a_learner_on_trial_passes_only_if_it_knows_something_new():
    known, new, noise, junk = np.random.default_rng(3).normal(size=(4, 300))
    target = known + new / 2 + noise
    assert adds_to(known, known + new / 2, target, None)
    assert not adds_to(known, known + junk, target, None)


def test_the_named_process_learns_a_surface_and_predicts_new_rows():
    random = np.random.default_rng(4)
    data = pd.DataFrame(random.uniform(-2, 2, (350, 3)), columns=["a", "b", "idle"])
    truth = 1000 * np.sin(data.a * data.b)
    data["y"] = truth + random.normal(0, 100, 350)
    rule = el.learn("y ~ a + b + idle", data[:250], learner="gaussian_process", folds=2)
    assert np.std(rule.predict(data[250:]) - truth[250:]) == pytest.approx(0, abs=100)
