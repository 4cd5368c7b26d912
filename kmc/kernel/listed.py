"""The part of a utility that is the worth of the listed items among the t recommended.

Items are never sorted. Only an edge is kept, the score at which the recommendations end, with
the number and worth of the items above it and of those that reach it.
"""

from typing import NamedTuple

import numpy as np

from kmc.arrays import Int32s, Int64s
from kmc.jit import inner
from kmc.kernel.board import Board, reset
from kmc.kernel.game import CANDIDATES, ITEMS, Game
from kmc.kernel.moves import Moves, draw, mix
from kmc.kernel.rules import WORTH_ONE, Rules


class Edge(NamedTuple):
    score: int
    above: int
    reach: int
    worth_above: int
    worth_reach: int


@inner
def play_listed(
    rules: Rules, term: int, key: np.uint64, game: Game, board: Board, moves: Moves
) -> float:
    """Add every iteration's marginals to the board, and return the model's own utility."""
    n, cutoff, gain = game.size[CANDIDATES], rules.cutoffs[term], rules.gains[term, 1] / WORTH_ONE
    opening, scores = board.opening[: game.size[ITEMS]], board.scores[: game.size[ITEMS]]
    worth, any_listed = board.worth, False
    for item in range(len(scores)):
        worth[item] = rules.worth[term, game.codes[item]]
        any_listed |= worth[item] != 0
    if not any_listed:
        return 0.0
    first = _settle(_tally(opening, worth, np.int64(1)), opening, worth, cutoff)
    full = _earned(first, cutoff)
    for iteration in range(rules.iterations if n else 0):
        marginals = board.odd if iteration & 1 else board.even
        reset(scores, opening)
        edge, before = first, full
        for move in range(draw(rules, n, mix(key, iteration), moves)):
            edge = _shift(edge, game, moves.leave[move], -1, scores, worth)
            edge = _shift(edge, game, moves.enter[move], 1, scores, worth)
            edge = _settle(edge, scores, worth, cutoff)
            after = _earned(edge, cutoff)
            marginals[moves.leave[move]] += gain * moves.weight[move] * (before - after)
            before = after
    return float(gain * full)


@inner
def _shift(edge: Edge, game: Game, row: int, sign: int, scores: Int32s, worth: Int64s) -> Edge:
    score, above, reach, worth_above, worth_reach = edge
    for entry in range(game.bounds[row], game.bounds[row + 1]):
        item = game.items[entry]
        old = scores[item]
        new = old + sign * game.amounts[entry]
        scores[item] = new
        passed = np.int64(new > score) - np.int64(old > score)
        reached = np.int64(new >= score) - np.int64(old >= score)
        above += passed
        reach += reached
        worth_above += passed * worth[item]
        worth_reach += reached * worth[item]
    return Edge(score, above, reach, worth_above, worth_reach)


@inner
def _settle(edge: Edge, scores: Int32s, worth: Int64s, cutoff: int) -> Edge:
    """Move the edge until the cut-off falls on it, or to 1 if too few items score."""
    while edge.above > cutoff or (edge.reach < cutoff and edge.score > 1):
        mark, lower, higher = np.int32(edge.score), np.int32(1), np.int32(2**31 - 1)
        for item in range(len(scores)):
            lower = max(lower, scores[item] if scores[item] < mark else np.int32(1))
            higher = min(higher, scores[item] if scores[item] > mark else np.int32(2**31 - 1))
        edge = _tally(scores, worth, np.int64(higher if edge.above > cutoff else lower))
    return edge


@inner
def _tally(scores: Int32s, worth: Int64s, score: int) -> Edge:
    above = reach = worth_above = worth_reach = 0
    for item in range(len(scores)):
        above += scores[item] > score
        reach += scores[item] >= score
        worth_above += worth[item] * (scores[item] > score)
        worth_reach += worth[item] * (scores[item] >= score)
    return Edge(score, above, reach, worth_above, worth_reach)


@inner
def _earned(edge: Edge, cutoff: int) -> float:
    """Items above the edge count in full, and those on it share the places that are left."""
    share = (min(edge.reach, cutoff) - edge.above) / max(edge.reach - edge.above, 1)
    return edge.worth_above + share * (edge.worth_reach - edge.worth_above)
