"""`poprun [options] program [arguments]`, as a script: mpirun with popdist's variables."""

import argparse
import os

from tests.helpers import MPIRUN

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--num-replicas", "--num-instances", "--ipus-per-replica"):
    parser.add_argument(flag, type=int, default=1)
parser.add_argument("program", nargs=argparse.REMAINDER)
asked = parser.parse_args()

local, words = asked.num_replicas // asked.num_instances, []
for instance in range(asked.num_instances):
    variables = {
        "NUM_TOTAL_REPLICAS": asked.num_replicas,
        "NUM_LOCAL_REPLICAS": local,
        "NUM_IPUS_PER_REPLICA": asked.ipus_per_replica,
        "REPLICA_INDEX_OFFSET": instance * local,
        "LOCAL_INSTANCE_INDEX": instance,
    }
    settings = [f"POPDIST_{name}={value}" for name, value in variables.items()]
    words += [":", "-np", "1", "env", *settings, *asked.program]
os.execvp("mpirun", [*MPIRUN, *words[1:]])
