"""The part of a utility that is one relevant item's discounted rank.

Items are never sorted. Only the numbers of items above and at least level with the target are
kept, adjusted for each item that a move touches, and recounted when the target's score moves.
"""

import numpy as np

from kmc.arrays import Floats, Int32s
from kmc.jit import inner
from kmc.kernel.board import Board, reset
from kmc.kernel.game import CANDIDATES, ITEMS, Game, add_row
from kmc.kernel.moves import Moves, draw, mix
from kmc.kernel.rules import Rules


@inner
def play_target(
    rules: Rules,
    discounts: Floats,
    gain: float,
    target: int,
    key: np.uint64,
    game: Game,
    board: Board,
    moves: Moves,
) -> float:
    """Add every iteration's marginals to the board, and return the model's own utility."""
    n, held = game.size[CANDIDATES], board.held
    opening, scores = board.opening[: game.size[ITEMS]], board.scores[: game.size[ITEMS]]
    first_above, first_reach = _count(opening, opening[target])
    full = _earned(discounts, first_above, first_reach) if opening[target] else 0.0
    if not n or not rules.iterations:
        return gain * full
    _find_holders(game, target, held)
    for iteration in range(rules.iterations):
        marginals = board.odd if iteration & 1 else board.even
        count = draw(rules, n, mix(key, iteration), moves)
        while count and not (held[moves.leave[count - 1]] | held[moves.enter[count - 1]]):
            if held[n] or not _ends_empty(moves, count, n, rules):
                break
            count -= 1
        if not count:
            continue
        reset(scores, opening)
        mark, above, reach, before = opening[target], first_above, first_reach, full
        for move in range(count):
            leave, enter = moves.leave[move], moves.enter[move]
            if mark and held[leave] == held[enter]:
                for entry in range(game.bounds[leave], game.bounds[leave + 1]):
                    item = game.items[entry]
                    old = scores[item]
                    new = np.int32(old - game.amounts[entry])
                    scores[item] = new
                    above += np.int64(new > mark) - np.int64(old > mark)
                    reach += np.int64(new >= mark) - np.int64(old >= mark)
                for entry in range(game.bounds[enter], game.bounds[enter + 1]):
                    item = game.items[entry]
                    old = scores[item]
                    new = np.int32(old + game.amounts[entry])
                    scores[item] = new
                    above += np.int64(new > mark) - np.int64(old > mark)
                    reach += np.int64(new >= mark) - np.int64(old >= mark)
            else:
                add_row(game, leave, -1, scores)
                add_row(game, enter, 1, scores)
                mark = scores[target]
                if mark:
                    above, reach = _count(scores, mark)
            after = _earned(discounts, above, reach) if mark else 0.0
            marginals[leave] += gain * moves.weight[move] * (before - after)
            before = after
    return gain * full


@inner
def _ends_empty(moves: Moves, count: int, n: int, rules: Rules) -> bool:
    return rules.method == 0 or rules.method == 3


@inner
def _find_holders(game: Game, target: int, held: Int32s) -> None:
    held[: game.size[CANDIDATES] + 2] = 0
    row = 0
    for entry in range(game.bounds[game.size[CANDIDATES] + 1]):
        if game.items[entry] == target:
            while game.bounds[row + 1] <= entry:
                row += 1
            held[row] += game.amounts[entry]


@inner
def _count(scores: Int32s, mark: np.int32) -> tuple[int, int]:
    """How many items score above the mark, and how many reach it. The loop vectorises."""
    above = reach = np.int32(0)
    for item in range(len(scores)):
        above = np.int32(above + (scores[item] > mark))
        reach = np.int32(reach + (scores[item] >= mark))
    return np.int64(above), np.int64(reach)


@inner
def _earned(discounts: Floats, above: int, reach: int) -> float:
    """The mean discount of ranks above + 1 to reach, which is 0 beyond the cut-off."""
    cutoff = len(discounts) - 1
    earned = discounts[np.uint64(min(reach, cutoff))] - discounts[np.uint64(min(above, cutoff))]
    return float(earned / (reach - above))
