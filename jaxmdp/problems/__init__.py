"""Ready-made models. They are float64, and their numeric parameters may be batched or traced."""

from jaxmdp.problems.car_rental import jacks_car_rental
from jaxmdp.problems.chains import abc_chain, haddad_monmege, random_walk
from jaxmdp.problems.de_moor import de_moor
from jaxmdp.problems.drone import drone
from jaxmdp.problems.garnet import garnet
from jaxmdp.problems.grid import grid_world
from jaxmdp.problems.hendrix import hendrix
from jaxmdp.problems.lines import corridor, forest, gambler, river_swim
from jaxmdp.problems.maps import cliff_walking, five_by_five, four_by_three, four_rooms
from jaxmdp.problems.racetrack import race, racetrack
from jaxmdp.problems.savings import savings
from jaxmdp.problems.tables import investment, racing_car, recycling_robot, two_state_cycle
from jaxmdp.problems.tandem_queue import tandem_queue

__all__ = [
    "abc_chain",
    "cliff_walking",
    "corridor",
    "de_moor",
    "drone",
    "five_by_five",
    "forest",
    "four_by_three",
    "four_rooms",
    "gambler",
    "garnet",
    "grid_world",
    "haddad_monmege",
    "hendrix",
    "investment",
    "jacks_car_rental",
    "race",
    "racetrack",
    "racing_car",
    "random_walk",
    "recycling_robot",
    "river_swim",
    "savings",
    "tandem_queue",
    "two_state_cycle",
]
