from jaxmdp.control.linear_quadratic import lqr
from jaxmdp.control.controlling import *
from jaxmdp.control.systems import *
from jaxmdp.control.iterative_lqr import ilqr
