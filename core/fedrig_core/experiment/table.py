"""Defines the keys of an experiment's `[table]`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedrig_core.experiment.ranges import WORD_IS_LIST
from fedrig_core.userfiles import Table


def _number_is_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Text = Annotated[str, Field(min_length=1), BeforeValidator(_number_is_text)]
Texts = Annotated[list[Text], Field(min_length=1), WORD_IS_LIST]


class TableSettings(Table):
    """Holds `[table]`, which says how to read a user's CSV table as a task."""

    device_column: Text | None = None
    """The column that says which device a row belongs to. By default it is the one headed `device`, `client`
    or `user`, alone or followed by `id` or `name`."""
    target_column: Text | None = None
    """The column to predict. By default it is the one headed `label`, `labels`, `class`, `target` or `y`. A
    `y` counts as a coordinate if there is also a `z`, or an `x` and another target."""
    features: Texts | None = None
    """The columns to learn from. By default they are all the others, except ids, notes, dates, row numbers,
    constant columns and free text. The run lists the columns that it uses and those that it leaves out.

    Text counts as free if it has more than 1,000 different values, or more than 10 and more than one for
    every two rows. You have to list the features if a column looks like a second target, Unix timestamps or
    R's row numbers, or if it rises throughout each device's rows."""
    categories: Texts | None = None
    """Columns whose cells are names, even if they look like numbers or missing values, as postcodes and `NA`
    do."""
    problem: Literal["classification", "regression"] | None = None
    """Whether the target is a class or a number. By default, the target is a class if it holds text, just two
    different whole numbers, or repeating whole numbers headed `label` or `class`. Numbers with fractions make
    a regression. Anything else, such as ratings from 1 to 5, needs this key."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. By default, `1,234` and `1.234` are read with the mark that the file's other numbers
    show. If they show none, `1.234` is a decimal in a comma-separated file, and anything else needs this
    key."""
    missing: Literal["refuse", "drop", "fill"] | None = None
    """What to do about missing values in the columns that are used. By default, as with `refuse`, the file is
    refused. `drop` leaves out every row that has one. `fill` gives a number its column's median over the
    training rows, and gives text the category `(missing)`. It drops the rows that lack their target, their
    device or their mark for training or testing.

    The run says what it dropped and filled, and saves every numeric feature's median as `fill_values` in
    `inputs/task/fedrig-data.json`. A board lacks those medians, so under `fill` it refuses a missing number
    in its own table. It tells of the rows that it drops only in its own log."""
    missing_words: Texts | None = None
    """Further spellings of a missing value, such as `["k.A.", "-999"]`. A cell with exactly that text counts
    as empty, in every column. A number also matches its other spellings, such as `-999.0`, except among the
    devices and in the columns that `categories` lists."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of each device's rows that is kept for testing, unless a column marks the test rows.
    Such a column is headed `split`, or holds both `train` and `test`. A column headed `is_test` marks them
    with `true` and `false`, or with 1 and 0."""
