from jaxmdp.pomdp.members import *
from jaxmdp.pomdp.search.driver import search
def solve(pomdp, *, tol=1e-3, time_limit=None, horizon=None, max_vectors=None, throw=True):
    task = checked_task(pomdp, tol, time_limit, horizon, max_vectors)
    return delivered(solve_members(search, pomdp, task, None, follows_plans=True), throw, [Status.TIME_LIMIT])
