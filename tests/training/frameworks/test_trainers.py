"""What two ranks got under a DataLoader, Accelerate, the Hugging Face Trainer and Lightning."""

from itertools import chain

import pytest

ALL = set(range(203))


def joined(*ranks):
    return list(chain.from_iterable(chain(*ranks)))


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("workers differ", "same num_workers"),
        ("seeds differ", "same seed"),
        ("seeds differ, forked", "same seed"),
        ("seeds differ, spawned", "same seed"),
        ("seeds, undispatched", "same seed"),
        ("passes differ", "set_epoch"),
        ("places differ", "state from the same step"),
    ],
)
def test_one_of_two_ranks_that_disagree_is_told(torch_pair, case, remedy):
    (message,) = filter(None, torch_pair[case])
    assert remedy in message


@pytest.mark.parametrize(
    "case",
    [
        "workers differ, kept",
        "seeds differ, by file",
        "passes are set",
        "resumed late in a pass",
        "the store was out of reach",
    ],
)
def test_ranks_may_differ_where_that_is_harmless(torch_pair, case):
    assert torch_pair[case] == (None, None)


def test_one_rank_may_look_at_a_batch(torch_pair):
    for first, second in zip(*torch_pair["one rank looks"], strict=True):
        assert sorted(joined(first, second)) == sorted(ALL)


@pytest.mark.parametrize(
    "case",
    [
        *(f"records {dispatch} {workers}" for dispatch in (True, False) for workers in (0, 2)),
        *("global", "batches", "split, dispatched", "split", "spawned", "unprepared"),
    ],
)
def test_accelerate_gives_every_record(torch_pair, case):
    first, second = torch_pair[case]
    assert first["epochs"][0] != first["epochs"][1]
    for ours, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert len(ours) == len(theirs) == first["length"] == second["length"]
        assert set(joined(ours, theirs)) == ALL
        assert len(joined(ours, theirs)) < len(ALL) + 2 * 14  # Each worker pads one step.


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("shard True", "Leave shard= out"),
        ("shard False", "Leave shard= out"),
        ("batches, undispatched", "out of accelerator.prepare"),
        ("states, dispatched", "skip_first_batches"),
        ("uneven batches", "unbatch()"),
        ("strings", "out of accelerator.prepare"),
    ],
)
def test_what_accelerate_cannot_divide_is_refused(torch_pair, case, remedy):
    assert "Accelerate" in torch_pair[case][0]
    assert remedy in torch_pair[case][0]


def test_accelerates_states_resume_unless_it_joins_batches(torch_pair):
    assert torch_pair["states"] == ([True, True], [True, True])


@pytest.mark.parametrize("dispatch", [True, False])
def test_the_hugging_face_trainer_sees_every_record_and_resumes(torch_pair, dispatch):
    ranks = torch_pair[f"trainer {dispatch}"]
    steps = len(ranks[0]["whole"]) // 2
    first, second = (
        joined(*(rank["whole"][at : at + steps] for rank in ranks)) for at in (0, steps)
    )
    assert set(first) == set(second) == ALL
    assert first != second
    assert len(first) < len(ALL) + 2 * 14
    assert all(rank["rest"] == rank["whole"][20:] != [] for rank in ranks)


LIGHTNING = ["stateful", "plain", "estimated", "global", "limited"]
UNSIZED = ["no length", "no length, plain", "no length, workers"]


@pytest.mark.parametrize("case", LIGHTNING + UNSIZED)
def test_lightning_resumes_exactly(torch_pair, case):
    for rank in torch_pair[f"lightning {case}"]:
        assert rank["resumed"].keys() >= {"within", "last batch", "end"}
        assert [name for name, seen in rank["resumed"].items() if seen != rank["whole"]] == []


@pytest.mark.parametrize("case", LIGHTNING + UNSIZED)
def test_lightnings_epochs_are_whole_and_reshuffled(torch_pair, case):
    ranks = torch_pair[f"lightning {case}"]
    steps = len(ranks[0]["whole"]) // 4
    epochs = [
        joined(*(rank["whole"][at : at + steps] for rank in ranks))
        for at in range(0, 4 * steps, steps)
    ]
    assert len(set(map(tuple, epochs))) == 4
    assert {len(set(epoch)) for epoch in epochs} == {160 if case == "limited" else 203}
    assert ranks[0]["total"] == (None if case in UNSIZED else steps)


def test_lightning_resumes_from_no_state_or_from_that_of_rank_0(torch_pair):
    for rank in torch_pair["lightning, older"]:
        assert rank["resumed"] == [rank["rest"]] * 2


def test_lightning_is_refused_other_ranks_within_an_epoch(torch_pair):
    assert all("on 4 ranks" in message for message in torch_pair["lightning, other ranks"])


@pytest.mark.parametrize("case", ["stateful", "no length, workers"])
def test_lightning_resumes_from_a_checkpoint_that_was_saved_after_it_stopped(torch_pair, case):
    wanted = tuple(rank["whole"][:14] for rank in torch_pair[f"lightning {case}"])
    assert torch_pair[f"lightning {case}, stopped"] == wanted


def test_lightning_still_ends_the_workers_of_a_fit(torch_pair):
    assert torch_pair["lightning, workers left"] == (0, 0)
