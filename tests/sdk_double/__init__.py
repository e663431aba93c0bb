"""A strict stand-in for Poplar SDK 3.4, over stock TensorFlow 2.6.3.

It has only names that the SDK has, takes only the SDK's types, refuses what the SDK or its
compiler would refuse, and is loud where the SDK would go wrong in silence. It really trains, in
the policy's types and stage by stage. It does not round stochastically, saturate, pool batch norm
over replicas, or count memory.

`installation` needs no TensorFlow; `modules.install()` does.
"""
