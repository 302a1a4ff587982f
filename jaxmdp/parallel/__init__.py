"""How work is laid out: batches over cores, devices and hosts, and loops that suit the device."""

from jaxmdp.parallel.batch import if_any, map_members, vectorize_members, whole_batch
from jaxmdp.parallel.host import on_host
from jaxmdp.parallel.hosts import across_hosts
from jaxmdp.parallel.loops import scalar_loop, when

__all__ = [
    "across_hosts",
    "if_any",
    "map_members",
    "on_host",
    "scalar_loop",
    "vectorize_members",
    "when",
    "whole_batch",
]
