"""What a step declares about the columns that it takes, and the checks that it wants on them."""

from dataclasses import dataclass
from enum import Flag, auto

from polars_ml.data.levels import MAX_LEVELS


class Doubt(Flag):
    """The kinds of doubtful input. `doubts.py` has the evidence for each."""

    NONE = 0
    KEY = auto()
    CODE = auto()
    TOTALS = auto()
    LOST_ROWS = auto()
    MIXED_SCALING = auto()
    ALL = KEY | CODE | TOTALS | LOST_ROWS | MIXED_SCALING


@dataclass(frozen=True)
class Intake:
    """The defaults suit a step that fits on complete rows of numbers."""

    # Whether a categorical column may be named at all.
    takes_categories: bool = True
    # Whether such columns arrive one-hot encoded, in at most `max_levels` features each.
    one_hot: bool = True
    max_levels: int = MAX_LEVELS
    # Whether the default choice takes text, Categorical and Enum columns of few levels.
    text_by_default: bool = False
    # Whether a named text column is taken as it is, even if it is blank or holds numbers.
    any_text: bool = False
    # Whether each column is described on the values that it has, not on the complete rows.
    by_column: bool = False
    # Whether, in a model, it sees the user's own columns beside the earlier steps' results,
    # and not the prepared ones. Such a step only describes them, and ends the model.
    user_units: bool = False
    doubts: Doubt = Doubt.ALL
