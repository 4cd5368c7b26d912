"""The definitions of docs/values.md, written as plainly as possible, with no shared code."""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import combinations


def sessions_of(rows):
    """(session, item, time) rows to {session: items}, oldest session first."""
    clicks = defaultdict(list)
    for session, item, time in dict.fromkeys(rows):
        clicks[session].append((time, item))
    ordered = {s: sorted(c, key=lambda click: click[0])[:10_000] for s, c in clicks.items()}
    recency = sorted(ordered, key=lambda s: (ordered[s][-1][0], s.encode()))
    return {s: [item for _, item in ordered[s]] for s in recency}


def histories_of(rows):
    """(user, item, time, basket) rows to {user: baskets}, oldest user first."""
    baskets = defaultdict(lambda: defaultdict(list))
    for user, item, time, basket in rows:
        baskets[user][basket].append((time, item))
    ordered = {
        user: sorted((min(rows)[0], int(b), [i for _, i in rows]) for b, rows in own.items())
        for user, own in baskets.items()
    }
    recency = sorted(ordered, key=lambda user: (ordered[user][-1][0], user.encode()))
    return {user: [list(dict.fromkeys(b)) for _, _, b in ordered[user]] for user in recency}


def vmis_games(corpus, valid, settings):
    """Per query: validation session, candidates (best first), coalition -> scores, following."""
    asking = valid
    if valid is None:
        asking = dict([(s, c) for s, c in corpus.items() if len(c) > 1][-settings.window :])
    for v, clicks in asking.items():
        for cut in range(1, len(clicks) if valid is not None else min(len(clicks), 21)):
            prefix = clicks[:cut][-100:]
            latest = {item: place for place, item in enumerate(prefix, 1)}
            others = [s for s in corpus if valid is not None or s != v]
            recent = [s for s in others if set(corpus[s]) & set(prefix)][-settings.m :]
            shared = {s: [latest[i] for i in set(corpus[s]) if i in latest] for s in recent}
            ranked = sorted(recent, key=lambda s: sum(shared[s]))[::-1]

            def scores(neighbours, prefix=prefix, shared=shared):
                total = defaultdict(int)
                for s in neighbours:
                    weight = sum(shared[s]) * max(0, 10 - (len(prefix) + 1 - max(shared[s])))
                    for item in set(corpus[s]) - {prefix[-1]}:
                        total[item] += weight
                return total

            yield v, ranked, scores, clicks[cut:]


def user_vector(baskets, settings):
    groups = min(settings.groups, len(baskets))
    sizes = sorted(len(baskets[g::groups]) for g in range(groups))
    vector, rest = defaultdict(Fraction), list(baskets)
    for g, size in enumerate(sizes, 1):
        for b in range(1, size + 1):
            decay = Fraction(settings.group_decay) ** (groups - g)
            decay *= Fraction(settings.basket_decay) ** (size - b)
            for item in rest.pop(0):
                vector[item] += decay / size / groups
    return vector


def tifu_games(corpus, valid, settings):
    histories, asking = dict(corpus), valid
    if valid is None:
        users = [user for user in corpus if len(corpus[user]) > 1][-settings.window :]
        asking = {user: corpus[user][-1:] for user in users}
        histories |= {user: corpus[user][:-1] for user in users}
    vectors = {user: user_vector(baskets, settings) for user, baskets in histories.items()}
    alpha = Fraction(settings.own_weight)
    for v, baskets in asking.items():
        own = vectors.get(v, {})

        def distance(user, own=own):
            other = vectors[user]
            return sum((own.get(i, 0) - other.get(i, 0)) ** 2 for i in {*own, *other})

        def scores(neighbours, own=own):
            total = defaultdict(int, {item: alpha * amount for item, amount in own.items()})
            for user in neighbours:
                for item, amount in vectors[user].items():
                    total[item] += (1 - alpha) * amount / len(neighbours)
            return total

        ranked = sorted((user for user in reversed(vectors) if user != v), key=distance)
        for basket in baskets:
            yield v, ranked[: settings.m], scores, basket


def metric(spelling, scores, following, settings):
    if "+" in spelling:
        return sum(metric(term, scores, following, settings) for term in spelling.split("+"))
    if "*" in spelling:
        factor, term = spelling.split("*")
        return float(factor) * metric(term, scores, following, settings)
    name, t = spelling.split("@")[0], int(spelling.split("@")[1])
    if name.startswith("sustainable"):
        share = settings.sustainable_weight
        blend = f"{1 - share}*{spelling.removeprefix('sustainable')}+{share}*st@{t}"
        return metric(blend, scores, following, settings)

    def earned(items, discount=lambda rank: 1):
        total = 0
        for item in items:
            if scores.get(item, 0) > 0:
                above = sum(other > scores[item] for other in scores.values())
                tied = sum(other == scores[item] for other in scores.values())
                total += sum(map(discount, range(above + 1, min(above + tied, t) + 1))) / tied
        return total

    def log(rank):
        return 1 / math.log2(rank + 1)

    remaining = set(following)
    return {
        "mrr": lambda: earned(following[:1], lambda rank: 1 / rank),
        "hitrate": lambda: earned(following[:1]),
        "precision": lambda: earned(remaining) / t,
        "recall": lambda: earned(remaining) / len(remaining),
        "f1": lambda: earned(remaining) * 2 / (t + len(remaining)),
        "ndcg": lambda: (
            earned(remaining, log) / sum(map(log, range(1, min(t, len(remaining)) + 1)))
        ),
        "st": lambda: earned(settings.sustainable) / t,
        "weights": lambda: sum(w * earned([i]) for i, w in settings.item_weights.items()) / t,
    }[name]()


def coalition_weight(settings, n, size):
    """The weight of one coalition of `size` among a player's n - 1 others."""

    def beta(a, b):
        return math.gamma(a) * math.gamma(b) / math.gamma(a + b)

    if settings.method == "banzhaf":
        return 0.5 ** (n - 1)
    a, b = (settings.alpha, settings.beta) if settings.method == "beta" else (1, 1)
    return beta(size + b, n - 1 - size + a) / beta(b, a)


def exact(corpus, valid, settings):
    """By enumeration: the metric, the empty coalition's, and (value, stderr, support) by id."""
    games = list((tifu_games if settings.baskets else vmis_games)(corpus, valid, settings))
    contributions = {s: defaultdict(float) for s in corpus}
    full = empty = 0
    for v, ranked, scores, following in games:
        known = {}

        def utility(coalition, ranked=ranked, scores=scores, following=following, known=known):
            best = tuple(s for s in ranked if s in coalition)[: settings.k]
            if best not in known:
                known[best] = metric(settings.metric, scores(best), following, settings)
            return known[best]

        full += utility(ranked)
        empty += utility(())
        for player in ranked:
            others = [s for s in ranked if s != player]
            if settings.method == "loo":
                contributions[player][v] += utility(ranked) - utility(others)
                continue
            for size in range(len(ranked)):
                weight = coalition_weight(settings, len(ranked), size)
                for coalition in combinations(others, size):
                    marginal = utility((*coalition, player)) - utility(coalition)
                    contributions[player][v] += weight * marginal
    q = len(games)
    evidence = {
        s: (
            sum(c.values()) / q,
            math.hypot(*c.values()) / q,
            sum(abs(amount) > 1e-10 for amount in c.values()),
        )
        for s, c in contributions.items()
    }
    return full / q, empty / q, evidence
