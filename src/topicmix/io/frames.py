"""The data frame class of all result tables."""

from typing import TYPE_CHECKING, Any

import polars as pl

if TYPE_CHECKING:
    import pandas as pd

_DISPLAY_CONFIG: dict[str, Any] = {
    "fmt_str_lengths": 300,
    "tbl_rows": 100,
    "tbl_cols": 14,
    "tbl_hide_column_data_types": True,
    "float_precision": 3,
}


class Frame(pl.DataFrame):
    """A Polars data frame that shows whole lists of words, and up to 100 rows."""

    def __str__(self) -> str:
        with pl.Config(tbl_width_chars=140, **_DISPLAY_CONFIG):
            return super().__str__()

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        with pl.Config(**_DISPLAY_CONFIG):
            return super()._repr_html_()

    def to_pandas(self, **options: Any) -> "pd.DataFrame":
        """Convert to pandas, keeping an integer column with nulls as integers.

        Parameters
        ----------
        **options
            As in Polars. With any of them, Polars alone chooses the types.

        Returns
        -------
        pandas.DataFrame
            Such a column has pandas' type `Int64`, where Polars would make it `float64`.
        """
        converted = super().to_pandas(**options)
        for column in [] if options else self.get_columns():
            if column.dtype == pl.Int64 and column.has_nulls():
                exact = column.to_pandas(use_pyarrow_extension_array=True)
                converted[column.name] = exact.astype("Int64")
        return converted
