"""The verbs that prepare raw columns."""

from collections.abc import Sequence

from polars_ml.data.choice import Columns
from polars_ml.data.levels import MAX_LEVELS
from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.prepare import Clip, Encode, Impute, Log, Normalize, Recode
from polars_ml.steps.prepare.impute import Method
from polars_ml.steps.prepare.normalize import Target
from polars_ml.steps.prepare.recode import Missing, Scale


class PreparationVerbs(Verbs[FrameT]):
    """All but `encode` rewrite columns in place, as Float64. A Duration comes back in days."""

    def recode(
        self, columns: Columns | None = None, *, scale: Scale | None = None, missing: Missing = ()
    ) -> FrameT:
        """Turn labelled answers into numbers, and codes for "no answer" into nulls.

        Case and padding do not matter, and blank text is missing. Any other label is an error
        that shows it.

        Parameters
        ----------
        scale
            A list of labels, which become 1, 2…, or a dict from label to number. Without it,
            numbers keep their values, also those that arrived as text.
        missing
            Labels or numbers that become null.

        Examples
        --------
        >>> frame = pl.DataFrame({"ease": ["Easy", " hard", "Don't know"]})
        >>> frame.ml.recode("ease", scale=["Hard", "Easy"], missing=["Don't know"]).rows()
        [(2.0,), (1.0,), (None,)]
        """
        return self._apply(Recode(columns, scale=scale, missing=missing))

    def impute(
        self,
        columns: Columns | None = None,
        *,
        method: Method = "median",
        weights: str | None = None,
    ) -> FrameT:
        """Fill nulls and NaN with each column's median.

        A row that misses every one of several columns stays missing: nothing is known of it.

        Parameters
        ----------
        method
            "median", "mean", or the number to fill with.

        Examples
        --------
        >>> pl.DataFrame({"spend": [1, None, 2, 90]}).ml.impute()["spend"].to_list()
        [1.0, 2.0, 2.0, 90.0]
        """
        return self._apply(Impute(columns, method=method, weights=weights))

    def clip(
        self, columns: Columns | None = None, *, quantiles: Sequence[float] = (0.01, 0.99)
    ) -> FrameT:
        """Limit each column to two of its quantiles, which is known as winsorizing.

        Quantiles are interpolated, as by default in R and NumPy. Missing values stay missing.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [1, 2, 3, 4, 900]})
        >>> frame.ml.clip(quantiles=(0, 0.75))["spend"].to_list()
        [1.0, 2.0, 3.0, 4.0, 4.0]
        """
        return self._apply(Clip(columns, quantiles=quantiles))

    def log(self, columns: Columns | None = None) -> FrameT:
        """Replace x by sign(x) · ln(1 + |x|), which tames skew and takes zeros and refunds.

        Examples
        --------
        >>> pl.DataFrame({"spend": [-9, 0, 999]}).ml.log()["spend"].round(2).to_list()
        [-2.3, 0.0, 6.91]
        """
        return self._apply(Log(columns))

    def encode(self, columns: Columns | None = None, *, max_levels: int = MAX_LEVELS) -> FrameT:
        """Replace categories or integer codes by one-hot columns `column=level`, at the end.

        Null is the level `(missing)`. An Enum gives just its categories, seen or not, and is
        the only type that a LazyFrame can encode without `fit`. Without `columns`, it takes the
        text, Categorical and Enum columns of up to 30 levels.

        Parameters
        ----------
        max_levels
            The most columns for each. The rarest levels are pooled as `(other)`.

        Examples
        --------
        >>> frame = pl.DataFrame({"plan": ["pro", "free", "pro"]})
        >>> frame.ml.encode("plan").to_dict(as_series=False)
        {'plan=free': [0, 1, 0], 'plan=pro': [1, 0, 1]}
        """
        return self._apply(Encode(columns, max_levels=max_levels))

    def normalize(self, columns: Columns | None = None, *, to: Target = "unit") -> FrameT:
        """Rescale or centre each row, across the values that it has in these columns.

        Parameters
        ----------
        to
            "unit" gives it length 1, so that distances rank as cosine distances do; a row of
            zeros stays as it is. "centered" subtracts its mean, such as a person's own level
            of rating.

        Examples
        --------
        >>> pl.DataFrame({"x": [3, 0], "y": [4, 2]}).ml.normalize().rows()
        [(0.6, 0.8), (0.0, 1.0)]
        """
        return self._apply(Normalize(columns, to=to))
