import pytest

from tests.bench.savings import cost, measure, names_needed
from tests.support.data import records


def test_cost_is_low_only_for_the_messages_before_the_first_change():
    # Each of these texts is one token.
    assert cost([["a", "b"], ["a", "b", "c"]]) == pytest.approx(3 * 1.25 + 2 * 0.1)
    assert cost([["a", "b"], ["x", "b", "c"]]) == pytest.approx(5 * 1.25)


def test_a_name_is_needed_only_if_nothing_but_a_result_could_have_taught_it():
    turns = [
        ("user", "mend from_the_task"),
        ("assistant", "ls"),
        ("tool", "from_the_task from_result short"),
        ("assistant", "from_the_task from_result short invented"),
        ("assistant", "from_result"),
    ]
    run = {"protocol": "tools", "messages": [{"role": role, "content": text} for role, text in turns]}
    assert list(names_needed(run)) == [set(), {"from_result"}, set()]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_lean_saves_a_quarter_of_the_cost_and_keeps_97_percent_of_names():
    savings = measure("lean", records("runs"))
    assert savings.saved >= 0.25
    assert savings.kept >= 0.97
    assert savings.dearer_runs <= 0.02 * savings.runs


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_default_list_keeps_99_percent_of_names():
    savings = measure("defaults", records("runs"))
    assert savings.kept >= 0.99
    assert savings.dearer_runs == 0
