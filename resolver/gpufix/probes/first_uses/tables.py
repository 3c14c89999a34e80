"""First uses of the packages that work on rows of numbers, mostly under scikit-learn."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .registry import first_use


@first_use("umap", "0.5.3 to 0.6", "embedding a point")
def _embed(umap: Any) -> None:
    """With a single point it checks its input, and compiles nothing."""
    umap.UMAP().fit(import_module("numpy").ones((1, 2)))


@first_use("xgboost", "1.4 to 3.2", "fitting under scikit-learn", beside="scikit-learn")
def _boost(xgboost: Any) -> None:
    _cross_validate(xgboost.XGBClassifier(n_estimators=1, n_jobs=1))


@first_use("lightgbm", "3.2 to 4.7", "fitting under scikit-learn", beside="scikit-learn")
def _boost_lightly(lightgbm: Any) -> None:
    _cross_validate(lightgbm.LGBMClassifier(n_estimators=1, n_jobs=1))


@first_use("scikeras", "0.13 to 0.13", "fitting under scikit-learn", beside="tensorflow")
def _wrap_keras(scikeras: Any) -> None:
    keras = import_module("keras")
    with import_module("tensorflow").device("CPU"):
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
        _cross_validate(import_module("scikeras.wrappers").KerasRegressor(model, loss="mse"))


@first_use("catboost", "1.2 to 1.2", "fitting under scikit-learn", beside="scikit-learn")
def _boost_categories(catboost: Any) -> None:
    _cross_validate(catboost.CatBoostClassifier(iterations=1, thread_count=1))


@first_use("skorch", "1.0 to 1.4", "fitting under scikit-learn", beside="torch")
def _wrap_torch(skorch: Any) -> None:
    layers = import_module("torch").nn
    options = {"criterion": layers.CrossEntropyLoss, "max_epochs": 1, "train_split": None}
    _cross_validate(skorch.NeuralNetClassifier(layers.Linear(4, 2).double(), **options))


@first_use("hdbscan", "0.8.37 to 0.8", "clustering points")
def _cluster(hdbscan: Any) -> None:
    hdbscan.HDBSCAN(min_cluster_size=2, core_dist_n_jobs=1).fit(import_module("numpy").eye(4))


@first_use("shap", "0.45 to 0.51", "explaining xgboost's model", beside="xgboost")
def _explain(shap: Any) -> None:
    xgboost, rows = import_module("xgboost"), import_module("numpy").eye(4)
    model = xgboost.train({"nthread": 1}, xgboost.DMatrix(rows, [0, 1, 0, 1]), 1)
    shap.TreeExplainer(model).shap_values(rows)


def _cross_validate(model: Any) -> None:
    numpy, selection = import_module("numpy"), import_module("sklearn.model_selection")
    rows, labels = numpy.eye(4), numpy.array([0, 1, 0, 1])
    selection.cross_val_score(model, rows, labels, cv=2, error_score="raise")
