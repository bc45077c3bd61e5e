"""A function for each subcommand. Each imports what it needs, so that `--help` starts at once."""

from refold.cli.commands.diagnosis import importance, learning_curve
from refold.cli.commands.models import bag, compare, cv, subset, tune
from refold.cli.commands.statistics import bootstrap, evaluate, permute

# In the order of `refold --help`.
COMMANDS = bootstrap, permute, cv, tune, compare, evaluate, learning_curve, importance, subset, bag
