import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import mining
from benchmarks.retrieval.sets import Labelled
from csls_rerank import Matches


def test_unpartnered_rows_have_no_partner_in_the_other_list():
    rows = np.eye(160)
    source = Labelled("set", "model", rows, rows, [{row: 1} for row in range(160)], rows[:0])
    lists = mining.draw_lists(source, 0.6, 0)
    np.testing.assert_array_equal(lists.source @ lists.target.T, np.diag(np.arange(100) < 40))


def test_best_f1():
    found = Matches(np.arange(4), np.array([0, 9, 2, 3]), np.array([0.9, 0.8, 0.7, 0.95]))
    assert mining.Lists(None, None, 3).best_f1(found) == pytest.approx(100 * 4 / 7)


def test_the_command_prints_both_tables(real, tmp_path):
    np.savez(tmp_path / "m.npz", stored=real["en"][:300], queries=real["hi"][:300], gold=range(300))
    result = CliRunner().invoke(mining.main, [str(tmp_path / "m.npz"), "--draws", "1"])
    assert result.exit_code == 0, result.output
    assert all(start in result.output for start in ("| 0% |", "| 60% |", "| 50 |"))
