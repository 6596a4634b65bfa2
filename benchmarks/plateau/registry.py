"""The learners, by the name of their environment."""

from plateau.billing import Bookkeeper
from plateau.gym import Receptionist
from plateau.learner import Learner
from plateau.untuned_one import Operator
from plateau.untuned_two import Packer

TUNED: dict[str, type[Learner]] = {"billing": Bookkeeper, "gym": Receptionist}
UNTUNED: dict[str, type[Learner]] = {"untuned-one": Operator, "untuned-two": Packer}
"""These are kept from whoever works on the rigger, to show whether its results carry over."""
LEARNERS = TUNED | UNTUNED
