"""Planning beyond full sweeps: options, asynchronous backups, and search from a start state."""

from jaxmdp.planning.acyclic import solve_acyclic
from jaxmdp.planning.executing import OptionPolicy, option_policy
from jaxmdp.planning.extending import with_options
from jaxmdp.planning.forward import forward_search
from jaxmdp.planning.options import Option
from jaxmdp.planning.plans import Plan
from jaxmdp.planning.prioritised import SweepSolution, prioritised_sweeping
from jaxmdp.planning.real_time import real_time_dp
from jaxmdp.planning.rollouts import Rollout, rollout
from jaxmdp.planning.simulating import simulator
from jaxmdp.planning.subgoals import plan_with_options, room_options, subgoal_option
from jaxmdp.planning.trees import TreeSearch, tree_search
from jaxmdp.problems.task import Task

__all__ = [
    "Option",
    "OptionPolicy",
    "Plan",
    "Rollout",
    "SweepSolution",
    "Task",
    "TreeSearch",
    "forward_search",
    "option_policy",
    "plan_with_options",
    "prioritised_sweeping",
    "real_time_dp",
    "rollout",
    "room_options",
    "simulator",
    "solve_acyclic",
    "subgoal_option",
    "tree_search",
    "with_options",
]
