"""Which results count as the same."""

import pytest

from checkrein.api.outcomes import outcome_digest

NOISE = [
    ("1 failed in 0.31s", "1 failed in 12.07s"),
    ("BUILD FAILED in 4s", "BUILD FAILED in 1m 12s"),
    ("Running tests (53 ms)", "Running tests (7 ms)"),
    ("real\t0m0.012s", "real\t0m1.450s"),
    ("Wall time: 0.0412 seconds", "Wall time: 1 seconds"),
    ("Elapsed: 0.31s", "Elapsed: 0.52s"),
    ('{"ok": 0, "elapsed_ms": 12}', '{"ok": 0, "elapsed_ms": 340}'),
    ('{"duration_seconds":0.1}', '{"duration_seconds":2}'),
    ('{"timestamp": 1767225600}', '{"timestamp": 1767225611}'),
    ("2026-01-01T10:00:00Z refused", "2026-01-01T10:00:07Z refused"),
    ("[10:00:00] pending", "[10:00:07] pending"),
    ("5/5 [00:01<00:00, 4.20it/s]", "5/5 [00:02<00:00, 2.31it/s]"),
    ("<Job at 0x7f3a2c001230>", "<Job at 0x7f3a2c00ffe0>"),
    ("no result for call_Ab3dE", "no result for call_Zz9yX"),
    ('{"error": "busy", "request_id": "a1-b2"}', '{"error": "busy", "request_id": "c3-d4"}'),
    ("Chunk ID: 5f2a1c\nno", "Chunk ID: 99aa01\nno"),
]
NEWS = [
    ("3 failed in 0.31s", "2 failed in 0.31s"),
    ("41% done", "42% done"),
    ("row 100 of 900", "row 200 of 900"),
    ("retried times: 3", "retried times: 4"),
    ("running for 45s", "running for 50s"),
    ("running for 45.2s", "running for 50.9s"),
    ("running for 0:01:15", "running for 0:01:45"),
    ("Still creating... [10s elapsed]", "Still creating... [20s elapsed]"),
    ("web-0   0/1   Pending   0   45s", "web-0   0/1   Pending   0   2m5s"),
    ('{"status": "running", "elapsed_seconds": 45.2}', '{"status": "running", "elapsed_seconds": 50.3}'),
    ("ETA 00:03:10", "ETA 00:02:40"),
    ("12.5s remaining", "7.5s remaining"),
    ("def call_first():", "def call_second():"),
    ("flags 0x1f", "flags 0x2f"),
]


@pytest.mark.parametrize(("one", "other"), NOISE)
def test_timings_addresses_and_ids_make_no_difference(one, other):
    assert outcome_digest(one, "") == outcome_digest(other, "")


@pytest.mark.parametrize(("one", "other"), NEWS)
def test_counts_progress_and_a_jobs_age_do(one, other):
    assert outcome_digest(one, "") != outcome_digest(other, "")


def test_a_calls_own_id_is_left_out_unless_it_could_be_a_figure():
    assert outcome_digest("abcdef: no", "abcdef") == outcome_digest("uvwxyz: no", "uvwxyz")
    assert outcome_digest("page 1", "1") != outcome_digest("page 2", "2")


def test_a_huge_result_is_blind_to_timings_at_its_ends_and_sees_a_change_in_its_middle():
    def outcome(seconds, middle):
        return outcome_digest(
            f"built in {seconds}s\n{'line ' * 20_000}{middle}{' line' * 20_000}\nran in {seconds}s", ""
        )

    assert outcome(0.5, "a") == outcome(12.75, "a") != outcome(0.5, "b")
