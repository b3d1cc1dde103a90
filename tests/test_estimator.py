"""`pml.Estimator` among scikit-learn's tools, which also give the expected values."""

import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine, make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr

import polars_ml as pml


@pytest.mark.parametrize("kind", ["array", "pandas", "polars"])
def test_cross_validation_of_classes_is_stratified_and_equals_scikit_learns(kind):
    X, y = load_wine(return_X_y=True, as_frame=kind == "pandas")
    y = y == 1 if kind == "pandas" else np.array(["other", "second", "other"])[y]
    given = pl.DataFrame(X, orient="row") if kind == "polars" else X
    peer = make_pipeline(StandardScaler(), KNeighborsClassifier(5))
    estimator = pml.Estimator(pml.Standardize(), pml.KNN("label", 5))

    for scoring in (None, "roc_auc"):
        scores = cross_val_score(estimator, given, y, cv=3, scoring=scoring, error_score="raise")

        assert scores == pytest.approx(cross_val_score(peer, X, y, cv=3, scoring=scoring))


@pytest.mark.parametrize(
    ("step", "peer"),
    [
        (pml.KNN("y", 7), KNeighborsRegressor(7)),
        (pml.KeyDrivers("y", methods="linear"), LinearRegression()),
    ],
    ids=["knn", "drivers"],
)
def test_a_regression_scores_its_r2(step, peer):
    X, y = load_diabetes(return_X_y=True)
    X, y = X[:, :4], np.log(y)
    scores = cross_val_score(pml.Estimator(step), X, y, cv=3, error_score="raise")
    assert scores == pytest.approx(cross_val_score(peer, X, y, cv=3))


def test_drivers_of_three_classes_predict_a_class():
    X, y = make_blobs(600, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
    names = np.array(["a", "b", "c"])[y]
    estimator = pml.Estimator(pml.KeyDrivers("y", methods="linear")).fit(X, names)
    peer = LogisticRegression().fit(X, names)
    assert estimator.score(X, names) == pytest.approx(peer.score(X, names), abs=0.02)
    assert not hasattr(estimator, "predict_proba")


@pytest.mark.parametrize("classes", [[0, 1], [False, True], ["stays", "leaves"]])
@pytest.mark.parametrize("scoring", [None, "roc_auc", "neg_log_loss"])
def test_logistic_drivers_are_a_classifier(classes, scoring):
    X, y = make_blobs(300, centers=[[0, 0], [1, 1]], random_state=0)
    ours = pml.Estimator(pml.KeyDrivers("y", methods="linear", logistic=True))
    scores, expected = (
        cross_val_score(each, X, np.array(classes)[y], cv=2, scoring=scoring, error_score="raise")
        for each in (ours, LogisticRegression(C=1e9, tol=1e-9))
    )
    assert scores == pytest.approx(expected, abs=1e-5)


def test_drivers_of_two_labels_predict_them_in_any_order_of_an_enum():
    X, y = make_blobs(300, centers=[[0, 0], [9, 0]], random_state=0)
    labels = pl.Series(np.array(["stays", "leaves"])[y], dtype=pl.Enum(["stays", "leaves"]))
    estimator = pml.Estimator(pml.KeyDrivers("y", methods="linear")).fit(X, labels)
    assert estimator.score(X, labels) == 1
    assert list(estimator.classes_[estimator.predict_proba(X).argmax(axis=1)]) == list(labels)


def test_it_feeds_the_next_step_of_a_pipeline():
    X, y = load_breast_cancer(return_X_y=True)
    ours = make_pipeline(pml.Estimator(pml.Standardize(ddof=0), pml.PCA(3)), LogisticRegression())
    peer = make_pipeline(StandardScaler(), PCA(3), LogisticRegression())

    assert ours.fit(X, y).predict_proba(X) == pytest.approx(
        peer.fit(X, y).predict_proba(X), abs=1e-3
    )
    assert (
        ours[0].transform(X).columns
        == list(ours[0].get_feature_names_out())
        == ["pc1", "pc2", "pc3"]
    )
    assert not hasattr(ours[0], "predict")
    assert "Estimator" in estimator_html_repr(ours)


def test_a_grid_search_finds_the_number_of_clusters():
    X, truth = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9], [9, 9]], random_state=0)
    pipeline = make_pipeline(StandardScaler(), pml.Estimator(pml.KMeans(2)))

    search = GridSearchCV(pipeline, {"estimator__kmeans__k": [2, 4, 6]}, cv=2).fit(X)

    assert search.best_params_ == {"estimator__kmeans__k": 4}
    assert adjusted_rand_score(truth, search.predict(X)) == 1
    assert pipeline[-1].steps[0].k == 2
    scaled = pml.Estimator(pml.KMeans(4, standardize=True)).fit(X * [1, 50])
    assert scaled.score(X * [1, 50]) == pytest.approx(
        silhouette_score(StandardScaler().fit_transform(X), truth)
    )


def test_parameters_are_named_after_the_steps():
    estimator = pml.Estimator(pml.PCA(3), pml.PCA(2, prefix="b_"), pml.KMeans(3))

    changed = clone(estimator).set_params(**{"pca-2__n": 1}, kmeans=pml.KMeans(5), kmeans__seed=7)

    expected = pml.Estimator(pml.PCA(3), pml.PCA(1, prefix="b_"), pml.KMeans(5, seed=7))
    assert repr(changed) == repr(expected)
    assert estimator.get_params()["kmeans__k"] == 3
    with pytest.raises(ValueError, match="no parameter 'kmeans__n_clusters'"):
        estimator.set_params(kmeans__n_clusters=2)
    with pytest.raises(NotFittedError):
        estimator.predict([[1, 2, 3]])


def test_it_gives_pandas_when_asked_and_survives_pickling():
    X = load_diabetes(as_frame=True).data.iloc[::-1]
    estimator = clone(pml.Estimator(pml.PCA(2)).set_output(transform="pandas")).fit(X)
    columns = make_column_transformer((pml.Estimator(pml.PCA(2)), list(X.columns)))

    scores = pickle.loads(pickle.dumps(estimator)).transform(X)

    assert list(scores.columns) == ["pc1", "pc2"]
    assert scores.index.equals(X.index)
    assert np.abs(scores.to_numpy()) == pytest.approx(np.abs(PCA(2).fit_transform(X)), abs=1e-6)
    assert columns.fit_transform(X) == pytest.approx(scores.to_numpy())


def test_an_array_column_comes_out_as_its_elements():
    frame = pl.DataFrame({"v": np.array([[0.0, 10], [1, 20], [2, 30]])})
    estimator = pml.Estimator(pml.Standardize()).fit(frame)
    assert estimator.transform(frame).to_dict(as_series=False) == {
        "v[0]": [-1, 0, 1],
        "v[1]": [-1, 0, 1],
    }
    assert list(estimator.get_feature_names_out()) == ["v[0]", "v[1]"]


def test_importing_the_package_does_not_import_scikit_learn():
    code = "import sys, polars_ml; sys.exit('sklearn' in sys.modules or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
