import pytest

from ipucli.cluster.launch import (
    Poprun,
    from_environment,
    from_poprun_arguments,
    rank_on_this_machine,
)
from ipucli.core.errors import InputError


def test_instances_and_index_follow_from_the_replicas():
    launch = from_environment(
        {
            "POPDIST_NUM_TOTAL_REPLICAS": "16",
            "POPDIST_NUM_LOCAL_REPLICAS": "4",
            "POPDIST_NUM_IPUS_PER_REPLICA": "2",
            "POPDIST_REPLICA_INDEX_OFFSET": "12",
        }
    )
    assert (launch.instances, launch.instance, launch.poprun) == (4, 3, Poprun(16, 2))


def test_other_poprun_flags_pass():
    launch = from_poprun_arguments(
        "-vv --host node[0-2,4] --mpi-global-args '--mca a b' --num-instances=8 --num-replicas 16"
    )
    assert (launch.instances, launch.poprun) == (8, Poprun(16, 1, hosts=4))


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ("--num-instances 3 --num-replicas 4", "poprun-instances"),
        ("-H a,b,c --num-instances 4 --num-replicas 4", "poprun-instances"),
        ("--num-replicas", "invalid-number"),
        ("--num-replicas 0", "out-of-range"),
        ("--host 'a", "invalid-value"),
    ],
)
def test_bad_poprun_arguments(arguments, rule):
    with pytest.raises(InputError) as refusal:
        from_poprun_arguments(arguments)
    assert refusal.value.rule == rule


def test_a_gpu_goes_by_the_rank_on_its_machine():
    dealt_in_turn = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2", "SLURM_LOCALID": "1"}
    assert rank_on_this_machine(dealt_in_turn, from_environment(dealt_in_turn)) == 1
