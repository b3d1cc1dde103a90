"""The LatentClass step."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, replace
from typing import ClassVar

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer
from polars_ml.core.registry import step
from polars_ml.core.saving import PoolsRows
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import INDEX, REAL, Tables, metrics_table
from polars_ml.data.arguments import at_most, whole_number, whole_numbers
from polars_ml.data.checks import refuse_no_rows, refuse_too_few_rows
from polars_ml.data.choice import Columns, check_same_shape, typed_blanks
from polars_ml.data.dataset import Dataset
from polars_ml.data.doubts import check_lost_rows
from polars_ml.data.features import Features
from polars_ml.data.foreign import as_frame
from polars_ml.data.intake import Intake
from polars_ml.data.labels import as_labels, restricted
from polars_ml.data.schema import Schema, present, require_columns, schema_of
from polars_ml.errors import TooFewRowsError, warn
from polars_ml.numerics.moments import Moments
from polars_ml.steps.latent_class import charts, tables
from polars_ml.steps.latent_class.choices import Roles, marks, read_choices
from polars_ml.steps.latent_class.coding import Coding, idle_attributes, needed_attributes
from polars_ml.steps.latent_class.estimation import ClassFit, solve
from polars_ml.steps.latent_class.kernels.sets import Sets
from polars_ml.steps.latent_class.scoring import Scorer
from polars_ml.steps.latent_class.willingness import willingness_to_pay

MAX_STARTS = 10_000


@step("LatentClass")
class LatentClass(Clusterer, PoolsRows):
    """The step of `frame.ml.latent_class`, which describes the options."""

    chosen: str
    n_classes: int | Sequence[int]
    columns: Columns | None = None
    _: KW_ONLY
    occasion: str = "occasion"
    person: str | None = None
    weights: str | None = None
    n_init: int = 20
    personal: bool = False
    seed: int = 0
    prefix: str = ""

    TABLES: ClassVar = tables.TABLES
    ROLES: ClassVar = ("chosen", "occasion", "person", "weights")
    CHARTS: ClassVar = charts.CHARTS
    METHODS: ClassVar = ("class_probabilities", "willingness_to_pay")
    ROW_WISE: ClassVar = False

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = whole_numbers("n_classes", self.n_classes)
        is_list = isinstance(self.n_classes, Iterable)
        object.__setattr__(self, "n_classes", counts if is_list else counts[0])
        at_most("n_init", whole_number("n_init", self.n_init), MAX_STARTS, "100 is plenty.")
        whole_number("seed", self.seed, 0)

    @property
    def intake(self) -> Intake:
        return Intake(text_by_default=True)

    def roles(self) -> dict[str, str]:
        optional = {"person": self.person, "weights": self.weights}
        given = {role: name for role, name in optional.items() if name is not None}
        return {"chosen": self.chosen, "occasion": self.occasion, **given}

    @property
    def _roles(self) -> Roles:
        return Roles(self.chosen, self.occasion, self.person, self.weights)

    def cannot_stream(self, features: Features) -> str | None:
        return "it goes over each person's occasions hundreds of times"

    def _read(self, frame: pl.DataFrame, features: Features) -> Sets:
        needed = needed_attributes(frame, features, self.chosen)
        return read_choices(frame, features, self._roles, needed, fit=True)

    def fit_to(self, data: Dataset) -> Fitted:
        """The default choice passes over text that can explain nothing, such as a person's sex."""
        features = data.features
        if guessed := [name for name in features.levels if name not in data.named]:
            idle = idle_attributes(self._read(data.frame(), features), features, guessed)
            kept = [name for name in features.columns if name not in idle]
            data = replace(data, features=features.subset(kept or features.columns))
        return super().fit_to(data)

    def learn(self, data: Dataset) -> Tables:
        frame = data.frame()
        sets = self._read(frame, data.features)
        moments = self._checked_moments(data, frame, sets)
        coding = Coding.of(sets, data.features)
        names = coding.estimated_names
        counts = whole_numbers("n_classes", self.n_classes)
        weighted = self.weights is not None
        solutions = solve(coding.design(sets), names, counts, self.n_init, self.seed, weighted)
        best = min(solutions, key=lambda solution: solution.bic)
        _caution(best, names, counts, sets)
        sizes = sets.sizes
        equal_shares = -float(np.add.reduceat(np.log(sizes), sets.persons[:-1]) @ sets.weights)
        metrics = metrics_table(
            len(sets.rows),
            len(frame),
            n_persons=sets.n_persons,
            n_occasions=len(sizes),
            n_classes=len(best.shares),
            n_params=best.n_params,
            loglik=best.loglik,
            loglik_equal_shares=equal_shares,
            mcfadden_r2=1 - best.loglik / equal_shares,
            aic=best.aic,
            bic=best.bic,
            converged=best.converged,
            n_occasion_ids=as_labels(frame[self.occasion])[
                sets.rows[sets.occasions[:-1]]
            ].n_unique(),
            largest_set=sizes.max(),
        )
        data.known = moments
        return {
            "model_metrics": metrics,
            **tables.of_coefficients(best, coding, moments.high - moments.low),
            **tables.of_classes(solutions, best),
        }

    def _checked_moments(self, data: Dataset, frame: pl.DataFrame, sets: Sets) -> Moments:
        """The unweighted moments of the rows in use."""
        if not len(sets.rows):
            moments = data.measure()
            refuse_no_rows(moments, self.weights)
            refuse_too_few_rows(moments, data.features.names, 1, "a choice model")
            raise TooFewRowsError(
                "every occasion misses a value, in an id, a mark or its chosen alternative",
                "fill the gaps.",
            )
        data = replace(data, weights=None, known=None)
        if len(sets.rows) == len(frame):
            return restricted(data, frame, None, self.chosen).moments()
        # An occasion is lost with its chosen row. Gaps in the others lose nothing.
        chosen = restricted(data, frame, marks(frame, self.chosen)[0], self.chosen)
        check_lost_rows(chosen, chosen.measure())
        used = np.zeros(len(frame), dtype=bool)
        used[sets.rows] = True
        return restricted(data, frame, used, self.chosen).moments()

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        types = {"cluster": INDEX, "cluster_probability": REAL, "choice_probability": REAL}
        return {self.prefix + name: dtype for name, dtype in types.items()}

    def also_reads(self, schema: Schema) -> list[str]:
        """Without choices to learn their classes from, persons need not be named."""
        persons = [] if self.person is None else [self.person]
        if self.chosen in schema:
            return [self.chosen, self.occasion, *persons]
        return [self.occasion, *present(persons, schema)]

    def applier(self, fitted: Fitted) -> Applier:
        return lambda frame: self.saved_columns(fitted, frame)[:-1]

    def saved_columns(self, fitted: Fitted, frame: pl.DataFrame) -> list[pl.Series]:
        values = Scorer(fitted, self._roles).by_row(frame, self.personal)
        schema = {**fitted.outputs, self.prefix + "n_choices": INDEX}
        return [
            pl.Series(name, column, nan_to_null=True).cast(dtype)
            for (name, dtype), column in zip(schema.items(), values, strict=True)
        ]

    def pooled_by(self) -> str:
        return self.person or self.occasion

    def typical_choices(self, fitted: Fitted) -> int:
        return int((fitted.metric("n_occasions") or 0) // (fitted.metric("n_persons") or 1))

    def class_probabilities(self, chain: Chain, frame: object) -> pl.DataFrame:
        """Each person's posterior probability of each class, given their choices in the frame.

        The table has the person column, `cluster` and `probability`. A person with no choice
        has the classes' shares.
        """
        rows = as_frame(frame).lazy()
        schema = schema_of(rows)
        check_same_shape(chain.inputs, schema)
        require_columns(schema, [self.chosen, self.occasion, self.pooled_by()])
        used = rows.select(cs.by_name(chain.reads(schema))).collect()
        prepared = Chain(chain.steps[:-1]).apply(typed_blanks(used, chain.inputs))
        return Scorer(chain.steps[-1], self._roles).by_person(prepared)

    def willingness_to_pay(self, chain: Chain, price: str) -> pl.DataFrame:
        """What each class would pay for one more unit of a feature, or for a level over the base.

        The table has `cluster`, `feature`, `wtp` and `se`. `wtp` is minus the feature's
        coefficient over that of the column `price`, and `se` comes from the delta method.
        """
        return willingness_to_pay(chain, price)

    def headline(self, fitted: Fitted) -> str:
        shares = fitted.vector("cluster_summary", "share")
        listed = ", ".join(f"{share:.0%}" for share in shares)
        text = "1 class" if len(shares) == 1 else f"{len(shares)} classes ({listed})"
        return (
            f"{text} of {fitted.metric('n_persons'):,.0f} persons, log-likelihood "
            f"{fitted.metric('loglik'):,.1f}, BIC {fitted.metric('bic'):,.1f}"
            + ("" if fitted.metric("converged") else ", NOT CONVERGED")
        )


def _caution(best: ClassFit, names: list[str], counts: list[int], sets: Sets) -> None:
    """Warn of what makes a solution less sure than it looks."""
    n_classes = len(best.shares)
    if not best.converged:
        warn(
            f"the fit of {n_classes} classes has not converged: {best.trouble(names)}. "
            "What the data leave open has no standard error. Try fewer classes or features."
        )
    elif n_classes > 1 and np.median(np.diff(sets.persons)) == 1:
        warn(
            "most persons make only one choice, which says little about their class, so the "
            "standard errors are too small and the classes may not repeat. If persons choose "
            "several times, pass `person`; if not, prefer one class."
        )
    if len(counts) > 1 and n_classes > 1 and n_classes in (counts[0], counts[-1]):
        warn(
            f"BIC picks {n_classes} classes, the end of the list, so "
            f"{'more' if n_classes == counts[-1] else 'fewer'} may fit better. Tastes that vary "
            "smoothly also come out as classes, more of them as the data grow, so the count is "
            "no proof of so many kinds of person."
        )
