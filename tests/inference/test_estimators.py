"""The scikit-learn estimators, under scikit-learn's own checks and in its pipelines and searches."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import BGD, SGD
from learnkit.analysis.estimators import Classifier, Regressor
from learnkit.costs import CategoricalCrossEntropy, Default, SumOfCosts, WeightDecay
from learnkit.datasets import DenseDesignMatrix
from learnkit.extensions import MonitorBasedSaveBest
from learnkit.layers import Linear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP, SoftmaxRegression, TorchModel
from learnkit.rules import Adam, Momentum, StepClipping
from learnkit.termination import EpochCounter

IRIS = load_iris(as_frame=True)
X = StandardScaler().set_output(transform="pandas").fit_transform(IRIS.data)
NAMES = pd.Series(IRIS.target_names[IRIS.target])


class NamedSGD(SGD):
    def __repr__(self):  # It goes into the names of tests, which must not hold an address.
        return "SGD"


def expect_failures(estimator):
    reasons = {}
    if estimator.algorithm is not None:
        reasons["check_estimators_overwrite_params"] = (
            "It compares hashes of pickles, and a tensor's holds its address."
        )
    if isinstance(estimator, Regressor) or estimator.model is None:
        rounding = "It asks for 1e-7, but single precision rounds by the size and order of the batch."
        reasons |= dict.fromkeys(["check_methods_subset_invariance", "check_methods_sample_order_invariance"], rounding)
    return reasons


def sgd(epochs=5, rate=0.1, **kwargs):
    kwargs = {"learning_rule": Adam(), "batch_size": 50} | kwargs
    return NamedSGD(rate, termination_criterion=EpochCounter(epochs), **kwargs)


@parametrize_with_checks(
    [Classifier(MLP([Tanh(8), Softmax()]), sgd()), Regressor(MLP([Tanh(8), Linear()]), sgd())],
    expected_failed_checks=expect_failures,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([Classifier(), Regressor()], expected_failed_checks=expect_failures)
def test_scikit_learns_own_checks_on_the_defaults(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_the_order_and_number_of_rows_change_the_defaults_probabilities_by_rounding_alone():
    fitted, rows = Classifier().fit(X, NAMES), np.random.RandomState(0).permutation(len(X))[:37]
    np.testing.assert_allclose(fitted.predict_proba(X.iloc[rows]), fitted.predict_proba(X)[rows], atol=1e-6)


def test_a_fit_is_a_plain_run_and_leaves_the_parts_untrained():
    model, algorithm = MLP([Tanh(8), Softmax()], seed=3), sgd(seed=4)
    fitted = Classifier(model, algorithm).fit(X, NAMES)
    assert not model.get_params() and vars(algorithm).keys() == vars(sgd(seed=4)).keys()
    Train(DenseDesignMatrix(X=X.to_numpy(), y=IRIS.target.to_numpy()), model, algorithm).main_loop()
    np.testing.assert_allclose(fitted.predict_proba(X), learnkit.predict(model, X.to_numpy()), 1e-6)
    assert list(fitted.classes_) == list(IRIS.target_names) and list(fitted.feature_names_in_) == list(X)
    assert (pickle.loads(pickle.dumps(fitted)).predict(X) == NAMES).mean() > 0.9
    assert not hasattr(clone(fitted), "model_") and "Tanh" in repr(fitted) and "Tanh" in fitted._repr_html_()
    np.testing.assert_array_equal(fitted.predict_proba(X[X.columns[::-1]].assign(note="a")), fitted.predict_proba(X))
    with pytest.raises(ValueError, match="petal width"):
        fitted.predict(X[X.columns[:3]])
    with pytest.raises(InputError, match="far larger scale"):
        fitted.predict(X * 255)
    assert len(fitted.set_params(any_scale=True).predict(X * 255)) == len(X)


def test_a_grid_search_over_nested_settings_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Classifier(MLP([Tanh(3), Softmax()]), sgd()))
    grid = [
        {"classifier__algorithm__learning_rate": [1e-6, 0.1], "classifier__model__layers__0__dim": [7]},
        {"classifier__model__layers": [[Tanh(1), Tanh(1), Softmax()]]},
        {"classifier__model": [SoftmaxRegression()], "classifier__algorithm__learning_rate": [0]},
    ]
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(IRIS.data, NAMES)
    assert search.best_index_ == 1 and search.best_score_ > 0.85
    assert search.best_estimator_[-1].model_.get_weights().shape == (4, 7)
    assert pipeline.get_params()["classifier__model__layers__0__dim"] == 3


def test_changed_settings_train_as_if_they_had_been_written():
    def make(dim, last, drop, momentum, decay, epochs, seed):
        model = MLP([Tanh(dim, mask_weights=np.tri(4, 5)), nn.Dropout(drop), last], seed=5)
        cost = SumOfCosts([[0.5, Default()], [2, WeightDecay({"h0": decay})]])
        rules = [StepClipping(threshold=1.0), Momentum(momentum=momentum)]
        return Classifier(model, sgd(epochs, cost=cost, learning_rule=rules, seed=seed))

    original = make(9, Softmax(irange=1), 0.5, 0.1, 0.1, 1, None)
    changes = {
        "model__layers__0__dim": 5,
        "model__layers__1__module__p": 0.2,
        "model__layers__2": Softmax(istdev=0.1),
        "algorithm__learning_rule__components__1__momentum": 0.8,
        "algorithm__cost__costs__1__coeffs__h0": 0.01,
        "algorithm__termination_criterion__max_epochs": 3,
    }
    changed = clone(original).set_params(**changes, algorithm__seed=8)
    assert changes.keys() <= original.get_params().keys()
    assert changed.get_params()["algorithm__learning_rule__components__1__momentum"] == 0.8
    written = make(5, Softmax(istdev=0.1), 0.2, 0.8, 0.01, 3, 8)
    np.testing.assert_array_equal(*(each.fit(X, NAMES).model_.get_param_vector() for each in (changed, written)))


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        (None, {"model__layers__0__dims": 3}, "Did you mean 'dim'"),
        (None, {"model__layers__2__dim": 3}, "has no setting '2'"),
        (None, {"model__layers__0__dim": 0}, "Cannot set model__layers__0__dim. .* at least 1"),
        (None, {"modle": None}, "Did you mean 'model'"),
        (MLP([Tanh(2), Softmax(3)], nvis=4), {"model__layers__0__dim": 3}, "built already"),
        (SoftmaxRegression(max_col_norm=1), {"model__irange": 0.1}, "arguments that it does not keep"),
        (MLP([nn.Linear(4, 3)]), {"model__layers__0__module__out_features": 2}, "does not keep its arguments"),
    ],
)
def test_a_setting_that_would_not_take_hold_is_refused(model, setting, message):
    with pytest.raises(InputError, match=message):
        Classifier(model).set_params(**setting)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier(algorithm=SGD(0.1, batch_size=5)), "would never return"),
        (Classifier(MLP([Softmax(5)])), "has 5 outputs, but y needs 3"),
        (Classifier(nn.Linear(4, 3)), "Linear has no default cost"),
        (Classifier(algorithm="adam"), "needs a TrainingAlgorithm"),
        (Classifier(validation_fraction=20), "below 1"),
    ],
)
def test_parts_that_cannot_work_are_refused(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, NAMES)


def test_logits_and_sigmoids_become_probabilities():
    logits = Classifier(TorchModel(nn.Linear(4, 3)), sgd(10, cost=CategoricalCrossEntropy(from_logits=True)))
    sigmoids = Classifier(MLP([Sigmoid(3)]), sgd(10))
    pairs = [(Classifier(MLP([last]), sgd(15)), NAMES == "virginica") for last in (Sigmoid(1), Linear(1))]
    for estimator, y in [(logits, NAMES), (sigmoids, NAMES), *pairs]:
        probabilities = estimator.fit(X, y).predict_proba(X)
        assert probabilities.min() >= 0 and estimator.score(X, y) > 0.75
        np.testing.assert_allclose(probabilities.sum(1), 1, 1e-6)
    scores = learnkit.predict(logits.model_, X.to_numpy())
    np.testing.assert_allclose(logits.predict_proba(X), np.exp(scores) / np.exp(scores).sum(1, keepdims=True), 1e-5)
    np.testing.assert_array_equal(estimator.predict(X), learnkit.predict(estimator.model_, X.to_numpy())[:, 0] > 0.5)
    outputs = learnkit.predict(sigmoids.model_, X.to_numpy())
    np.testing.assert_allclose(sigmoids.predict_proba(X), outputs / outputs.sum(1, keepdims=True), 1e-5)


def test_the_best_model_on_held_out_rows_is_kept_and_the_seed_matters():
    def fit(seed):
        best = [MonitorBasedSaveBest("valid_objective", higher_is_better=True)]
        return (
            Classifier(None, sgd(3), extensions=best, validation_fraction=0.2, random_state=seed).fit(X, NAMES).model_
        )

    assert fit(0).monitor.get_epochs_seen() == 0
    assert np.array_equal(fit(0).get_weights(), fit(0).get_weights())
    assert not np.array_equal(fit(0).get_weights(), fit(1).get_weights())


def test_a_regressors_rows_are_independent_but_for_rounding():
    rows = X.to_numpy()
    fitted = Regressor().set_params(algorithm__termination_criterion__max_epochs=2).fit(rows, IRIS.target)
    alone = [fitted.predict(row[None])[0] for row in rows[::-10]]
    np.testing.assert_allclose(alone, fitted.predict(rows)[::-10], atol=1e-5)
    assert fitted.model_.monitor.get_epochs_seen() == 2


def test_a_linear_regressor_finds_the_least_squares_fit():
    X, y = load_diabetes(return_X_y=True)
    linear = Regressor(
        MLP([Linear()]), BGD(updates_per_batch=60, conjugate=True, termination_criterion=EpochCounter(1))
    )
    pipeline = make_pipeline(StandardScaler(), TransformedTargetRegressor(linear, transformer=StandardScaler()))
    assert pipeline.fit(X, y).score(X, y) == pytest.approx(LinearRegression().fit(X, y).score(X, y), abs=1e-3)


@pytest.mark.slow
def test_only_the_estimators_need_scikit_learn():
    script = "import sys; sys.modules['sklearn'] = None; import learnkit.analysis; print('fine', flush=True); "
    done = subprocess.run(
        [sys.executable, "-c", script + "import learnkit.analysis.estimators"], capture_output=True, text=True
    )
    assert done.stdout == "fine\n" and "needs scikit-learn, of the extra 'sklearn'" in done.stderr


@pytest.mark.slow
def test_the_defaults_learn_from_a_table_that_they_overfit_in_a_few_steps():
    rng, labels = np.random.RandomState(0), np.arange(600) % 3
    rows = (rng.randn(600, 4) + 2 * np.eye(3, 4)[labels])[:, :2]
    train, test = np.split(np.random.RandomState(1).permutation(600), [40])
    probabilities = Classifier().fit(rows[train], labels[train]).predict_proba(rows[test])
    assert -np.log(probabilities[range(len(test)), labels[test]]).mean() < 0.8  # Untrained, it is 1.1.
