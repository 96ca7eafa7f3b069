"""Reading shards on the workers of a cluster."""

import pytest
from file_helpers import FULL_TEXTS, LONG_TEXT, TWEETS, to_json_lines, write_file

from topicmix import scan
from topicmix.execution.local import LocalExecutor


def test_cluster_returns_the_same_documents_and_summary(monkeypatch):
    distributed = pytest.importorskip("distributed")
    from topicmix.execution.dask_cluster import DaskExecutor

    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 900)
    mail = f"From a Mon Mar 25 23:30:00 2024\nSubject: Late\n\n{LONG_TEXT}\n\n"
    files = scan(write_file("a.jsonl", to_json_lines(TWEETS * 5)), write_file("a.mbox", mail * 20))
    expected = files.open(LocalExecutor(1))
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        actual = files.open(DaskExecutor(client))
        assert (
            actual.documents.to_memory().to_list() == FULL_TEXTS * 5 + [f"Late\n\n{LONG_TEXT}"] * 20
        )
    assert actual.summary == expected.summary
