from functools import partial

import numpy as np
import pytest
from samples import ESTIMATORS, compute_matched_distance, make_corpus, make_planted_counts

from topicmix.execution.progress import ignore_progress
from topicmix.models.checkpoint import Checkpoint
from topicmix.models.driver import FitContext, Solver, Stage, solve

COUNTS = make_planted_counts()[0]
SMALL = COUNTS[:100]
LARGE = make_planted_counts(2000, n_words=40, length=5)[0]  # large only with the `large` fixture


class FitInterrupted(Exception):
    pass


class RecordingSolver(Solver):
    """Records a letter and draws a random number in each step."""

    def initialize(self):
        self.letters, self.total, self.n_steps = "0", 0.0, 0

    def build_search_stages(self):
        return [self.make_stage("a", 9, converges_at=1), self.make_stage("b", 3, resumable=False)]

    def build_final_stages(self):
        return [self.make_stage("c", 1)]

    def build_pass_stages(self, n_passes):
        return [self.make_stage("p", n_passes)]

    def take_snapshot(self):
        return {"letters": self.letters, "total": self.total}

    def restore(self, snapshot):
        self.letters, self.total, self.n_steps = snapshot["letters"], snapshot["total"], 0

    def get_result(self):
        return self.letters, self.total

    def make_stage(self, letter, max_steps, converges_at=None, resumable=True):
        return Stage(partial(self.run_step, letter, converges_at), max_steps, resumable)

    def run_step(self, letter, converges_at, index):
        self.letters += letter
        self.total += self.context.rng.random()
        self.n_steps += 1
        return index == converges_at


def make_solver(counts, is_update=False, max_iter=100, progress=ignore_progress, path=None):
    rng, checkpoint = np.random.default_rng(0), Checkpoint(path)
    checkpoint.start_fit(lambda: "one fit", rng)
    context = FitContext(2, max_iter, 0.0, rng, None, is_update, progress, checkpoint)
    return RecordingSolver(make_corpus(counts), context)


def make_interrupting_callback(call_number):
    calls = []

    def progress(stage, fraction):
        calls.append(stage)
        if len(calls) == call_number:
            raise FitInterrupted

    return progress


@pytest.mark.parametrize(
    ("counts", "settings", "expected"),
    [
        (SMALL, {}, "0aabbbc"),
        (SMALL, {"is_update": True}, "0aabbbc"),
        (LARGE, {}, "0aabbbppp"),
        (LARGE, {"max_iter": 2}, "0aabbbpp"),
        (LARGE, {"is_update": True}, "0ppp"),
    ],
)
def test_stages_depend_on_corpus_size_and_settings(counts, settings, expected, large):
    fractions = []
    solver = make_solver(
        counts, progress=lambda _, fraction: fractions.append(fraction), **settings
    )
    assert solve(solver)[0] == expected
    assert fractions[0] == 0
    assert (np.diff([*fractions, 1]) > 0).all()


# Call 1 precedes `initialize`. Stage "b" is not resumable, so it resumes from an earlier step.
@pytest.mark.parametrize(
    ("call", "steps_left"), list(enumerate([8, 8, 7, 7, 7, 7, 3, 2, 1], start=1))
)
def test_interrupted_fit_resumes_from_its_last_checkpoint(call, steps_left, large, monkeypatch):
    monkeypatch.setattr("topicmix.models.checkpoint.MIN_INTERVAL_SECONDS", 0)
    with pytest.raises(FitInterrupted):
        solve(make_solver(LARGE, progress=make_interrupting_callback(call), path="state"))
    resumed = make_solver(LARGE, path="state")
    assert solve(resumed) == solve(make_solver(LARGE))
    assert resumed.n_steps == steps_left


def test_a_finished_fit_is_not_run_again(monkeypatch):
    monkeypatch.setattr("topicmix.models.checkpoint.MIN_INTERVAL_SECONDS", 0)
    expected = solve(make_solver(SMALL, path="state"))
    resumed = make_solver(SMALL, path="state")
    assert (solve(resumed), resumed.n_steps) == (expected, 0)


def test_short_fit_writes_no_checkpoint(tmp_path):
    solve(make_solver(SMALL, path=tmp_path / "state"))
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_search_on_a_sample_recovers_the_topics_of_a_large_corpus(estimator, monkeypatch):
    monkeypatch.setattr("topicmix.models.corpus.MIN_SAMPLE_DOCS", 100)
    monkeypatch.setattr("topicmix.models.corpus.MIN_SAMPLE_ENTRIES", 100)
    counts, topics = make_planted_counts(4000)
    assert compute_matched_distance(topics, estimator(5).fit(counts).components_, "cosine") < 0.02


@pytest.mark.parametrize("max_iter", [1, 2, 5, 9, 12])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_max_iter_is_a_limit(estimator, max_iter):
    assert 1 <= estimator(5, max_iter=max_iter, tol=0).fit(COUNTS).n_iter_ <= max_iter
