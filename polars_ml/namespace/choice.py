"""The latent-class verb."""

from collections.abc import Sequence

from polars_ml.data.choice import Columns
from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.latent_class import LatentClass


class ChoiceVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""

    def latent_class(
        self,
        chosen: str,
        n_classes: int | Sequence[int],
        columns: Columns | None = None,
        *,
        occasion: str = "occasion",
        person: str | None = None,
        weights: str | None = None,
        n_init: int = 20,
        personal: bool = False,
        seed: int = 0,
        prefix: str = "",
    ) -> FrameT:
        """Fit a latent-class logit to choices, given as one row per alternative.

        Adds each person's likeliest class as `cluster`, its posterior `cluster_probability`,
        and each alternative's `choice_probability`. Classes are numbered from the largest share
        down. A text column is an attribute, with a part-worth for each level. An alternative that
        misses a feature is unavailable and gets nulls; if it was chosen, its occasion is dropped.
        `fit` gives the coefficients.

        Parameters
        ----------
        chosen
            A Boolean or 0/1 column that marks one row of each occasion.
        n_classes
            1 is the plain multinomial logit. Of a list, the count with the lowest BIC is used.
        occasion
            The column that tells choice sets apart. Its ids may restart for each person.
        person
            The column that tells whose choice it was. Without it, each occasion is a person.
        weights
            A column of sampling weights, one to a person. Errors are then clustered by person.
        n_init
            The number of random starts. The best is then improved by a local search.
        personal
            Weight the classes in `choice_probability` by what the person's other occasions
            reveal, not by the class shares.
        prefix
            Put in front of the new columns' names.

        Examples
        --------
        >>> trips = pl.DataFrame(
        ...     {
        ...         "occasion": [1, 1, 2, 2, 3, 3, 4, 4],
        ...         "is_train": [1, 0, 1, 0, 1, 0, 1, 0],
        ...         "taken": [1, 0, 1, 0, 1, 0, 0, 1],
        ...     }
        ... )
        >>> trips.ml.latent_class("taken", 1)["choice_probability"].round(6).to_list()[:2]
        [0.75, 0.25]
        """
        step = LatentClass(
            chosen,
            n_classes,
            columns,
            occasion=occasion,
            person=person,
            weights=weights,
            n_init=n_init,
            personal=personal,
            seed=seed,
            prefix=prefix,
        )
        return self._apply(step)
