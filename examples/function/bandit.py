"""A study that needs no environment or network."""

import numpy as np


def epsilon_greedy(epsilon, rounds, seed, arms=10):
    random = np.random.default_rng(seed)
    means, totals, pulls = random.normal(size=arms), np.zeros(arms), np.zeros(arms)
    for _ in range(rounds):
        best = np.argmax(totals / np.maximum(pulls, 1))
        arm = random.integers(arms) if random.random() < epsilon else best
        totals[arm] += random.normal(means[arm])
        pulls[arm] += 1
    return {"regret": rounds * means.max() - pulls @ means}
