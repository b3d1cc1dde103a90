"""A short tour on real data: cluster, rank drivers, save both, and query them in SQL.

`python -m polars_ml warm` instead compiles every kernel ahead of time, as for a container image.
"""

import argparse
import sys
from itertools import count
from pathlib import Path
from textwrap import dedent, indent

import polars as pl

import polars_ml as pml
from polars_ml.errors import printable

_PROFILES = """
    select cluster, n_rows as wines, feature, mean, overall_mean
    from cluster_profiles join cluster_summary using (model, cluster)
    where model = 'wine_styles'
    qualify row_number() over (partition by cluster order by abs(z) desc) <= 2
    order by cluster, abs(z) desc"""
_DRIVERS = """
    select rank, driver, share, pearson, johnson, rf_gini, xgboost
    from driver_rankings
    where model = 'progression' and rank <= 5
    order by rank"""
# scikit-learn calls the six blood measurements s1 to s6.
_PATIENT_COLUMNS = [
    *("age", "sex", "bmi", "blood_pressure", "cholesterol", "ldl", "hdl", "cholesterol_to_hdl"),
    *("log_triglycerides", "glucose"),
]


def main() -> int:
    """Run the tour, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m polars_ml", description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a new file for the database")
    if sys.argv[1:] == ["warm"]:
        return _warm()
    path = parser.parse_args().path or _free_path()
    if path.exists():
        parser.error(f"{path} exists, and the tour only writes a new file")
    try:
        _tour(path)
    except pml.StoreError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _warm() -> int:
    from polars_ml.warming import warm

    try:
        print(printable(f"The kernels for this processor are compiled, in {warm()}"))
    except pml.PolarsMLError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _free_path() -> Path:
    paths = (Path(f"tour{f'_{n}' if n > 1 else ''}.duckdb") for n in count(1))
    return next(path for path in paths if not path.exists())


def _tour(path: Path) -> None:
    print(f"polars_ml {pml.__version__}. The first run takes longer, as it compiles its kernels.")
    wines, patients = _real_data()
    store = pml.Store(path)

    print(f"\n1. Cluster {wines.height} Italian wines by their chemistry.\n")
    _show("model = wines.ml.fit(pml.Standardize(), pml.PCA(3), pml.KMeans(3))")
    _show('store.save("wine_styles", model, rows=wines, key="wine_id")\n')
    model = pml.ml(wines).fit(pml.Standardize(), pml.PCA(3), pml.KMeans(3))
    store.save("wine_styles", model, rows=wines, key="wine_id")
    _show("\n".join(filter(None, (fitted.step.headline(fitted) for fitted in model.steps))))

    print(f"\n2. Rank what drives the progression of diabetes in {patients.height} patients.\n")
    _show('model = patients.ml.fit(pml.KeyDrivers("progression"))')
    _show('store.save("progression", model)\n')
    model = pml.ml(patients).fit(pml.KeyDrivers("progression"))
    store.save("progression", model)
    _show(model.steps[0].step.headline(model.steps[0]))

    print("\n3. Ask in SQL what sets each style of wine apart.\n")
    _query(store, _PROFILES)
    print("\n4. Ask in SQL for the top drivers.\n")
    _query(store, _DRIVERS)
    print(f"\nThe database is at {path.resolve()}\nAny DuckDB client can open it.")


def _real_data() -> tuple[pl.DataFrame, pl.DataFrame]:
    """The UCI wines, and the diabetes study of Efron and others, as scikit-learn bundles them."""
    from sklearn.datasets import load_diabetes, load_wine

    wine = load_wine()
    diabetes = load_diabetes(scaled=False)
    wines = pl.DataFrame(wine.data, schema=wine.feature_names, orient="row")
    patients = pl.DataFrame(diabetes.data, schema=_PATIENT_COLUMNS, orient="row")
    patients = patients.drop("cholesterol", "ldl")  # Both nearly follow from the other lipids.
    return wines.with_row_index("wine_id", 1), patients.with_columns(progression=diabetes.target)


def _query(store: pml.Store, query: str) -> None:
    _show(dedent(query).lstrip() + "\n")
    with pl.Config(
        tbl_formatting="ASCII_MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_cell_numeric_alignment="RIGHT",
        tbl_width_chars=100,
        float_precision=2,
    ):
        _show(str(store.sql(query)))


def _show(text: str) -> None:
    """Print a block, in characters that any terminal or log can encode."""
    print(printable(indent(text, "   ")), flush=True)


if __name__ == "__main__":
    sys.exit(main())
