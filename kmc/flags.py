"""The rule that turns evidence into a flag, and the rule that clears one."""

from kmc.arrays import Bools, Floats, Int64s


def harmful(value: Floats, stderr: Floats) -> Bools:
    return (value < 0) & (value <= -3 * stderr)


def recovered(value: Floats, stderr: Floats, support: Int64s) -> Bools:
    return (support >= 9) & (value > -2 * stderr)
