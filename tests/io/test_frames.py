import polars as pl

from topicmix.io.frames import Frame


def test_integers_with_nulls_stay_integers_in_pandas():
    ids = [2**60 + 1, None]
    table = Frame({"topic": ids, "row": [0, 1], "share": [0.5, None]})
    converted = table.to_pandas()
    assert converted.dtypes.astype(str).tolist() == ["Int64", "int64", "float64"]
    assert pl.from_pandas(converted).equals(table)
    assert str(table.to_pandas(use_pyarrow_extension_array=True)["topic"].dtype) == "int64[pyarrow]"
