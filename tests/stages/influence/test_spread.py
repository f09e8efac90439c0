"""Estimators, selection and walks against enumeration and closed forms."""

import itertools

import networkx
import numpy as np
import pytest
from scipy import stats

from rlfleet.stages.influence import selection
from rlfleet.stages.influence.embedding import Walker
from rlfleet.stages.influence.graph import Graph
from rlfleet.stages.influence.spread import Cascades

TANGLE = [(0, 1), (0, 2), (1, 2), (2, 3), (3, 1), (3, 4), (4, 5), (2, 5), (5, 0), (6, 5)]


def graph_of(edges, directed=False, weights=None):
    ends = np.array(list(edges))
    return Graph.of(range(ends.max() + 1), ends, weights, directed)


def exact_spread(edges, chances, sources, hops=None):
    total = 0
    for live in itertools.product([False, True], repeat=len(edges)):
        graph = networkx.DiGraph(list(itertools.compress(edges, live)))
        graph.add_nodes_from(sources)
        reached = networkx.multi_source_dijkstra_path_length(graph, sources, cutoff=hops)
        total += len(reached) * np.where(live, chances, 1 - np.array(chances)).prod()
    return total


def assert_near(sizes, expected):
    assert sizes.mean() == pytest.approx(expected, abs=4 * stats.sem(sizes))


@pytest.mark.parametrize("hops", [None, 2])
@pytest.mark.parametrize("p", [0.4, None])
def test_monte_carlo_matches_enumeration(p, hops):
    chances = [p or 1 / sum(v == target for _, v in TANGLE) for _, target in TANGLE]
    sizes = Cascades(graph_of(TANGLE, directed=True), p).sizes([0, 6], 200_000, 1, hops)
    assert_near(sizes, exact_spread(TANGLE, chances, [0, 6], hops))


def test_two_hop_is_exact_on_a_tree_and_counts_a_triangle_twice():
    tree, p = list(networkx.balanced_tree(2, 3).edges), 0.3
    cascades = Cascades(graph_of(tree), p)
    assert cascades.two_hop([1]) == pytest.approx(1 + 3 * p + 5 * p**2)
    assert_near(cascades.sizes([1], 200_000, 2, hops=2), cascades.two_hop([1]))
    triangle = Cascades(graph_of([(0, 1), (1, 2), (2, 0)]), p)
    truth = 1 + 2 * p + 2 * p**2 - 2 * p**3
    assert_near(triangle.sizes([0], 200_000, 3), truth)
    assert triangle.two_hop([0]) == pytest.approx(truth + 2 * p**3)


def test_certain_edges():
    graph = graph_of(TANGLE, directed=True)
    assert set(Cascades(graph, 0).sizes([0, 3], 100, 0)) == {2}
    assert set(Cascades(graph, 1).sizes([0], 100, 0)) == {6}


@pytest.mark.parametrize("hops", [None, 2])
def test_celf_chooses_as_greedy_does_with_fewer_estimates(hops):
    cascades, calls = Cascades(graph_of(networkx.barabasi_albert_graph(80, 2, 0).edges), 0.15), []

    def spread(nodes):
        calls.append(nodes)
        return float(cascades.sizes(nodes, 20, 7, hops).sum())

    lazily, lazy_calls = selection.celf(80, 6, spread), len(calls)
    assert lazily == selection.greedy(80, 6, spread)
    assert lazy_calls < len(calls) / 3


def plain_score(method, graph, node, chosen, p):
    def covered(v):
        return sum(w in chosen for w in graph[v])

    d, t = graph.degree(node), covered(node)
    discounted = d - 2 * t - (d - t) * t * p
    around = sum(covered(w) for w in graph[node] if w not in chosen)
    return {
        "degree": d,
        "single_discount": d - t,
        "degree_discount": discounted,
        "generalized_degree_discount": max(0, discounted + t * (t - 1) * p / 2 - p * around),
    }[method]


@pytest.mark.parametrize(
    "method", ["degree", "single_discount", "degree_discount", "generalized_degree_discount"]
)
def test_discounts_follow_their_formulas(method):
    graph, chosen = networkx.barabasi_albert_graph(60, 4, 1), []
    for _ in range(12):
        others = [node for node in range(60) if node not in chosen]
        chosen.append(max(others, key=lambda node: plain_score(method, graph, node, chosen, 0.125)))
    assert selection.by_discount(graph_of(graph.edges), 12, method, 0.125) == chosen


def test_low_distance_counts_unreachable_nodes():
    assert selection.by_distance(graph_of([(0, 1), (2, 3), (3, 4), (4, 5), (5, 6)]), 3) == [4, 3, 5]


def test_plain_walks_visit_nodes_in_proportion_to_degree():
    graph = graph_of(TANGLE)
    paths = Walker(graph, 1, 1).walks(np.zeros(4000, int), 80, np.random.default_rng(0))[:, 30:]
    expected = graph.degrees / graph.degrees.sum()
    assert np.bincount(paths.ravel()) / paths.size == pytest.approx(expected, abs=0.005)


def test_biased_walks_weigh_back_nearby_and_onward_and_stop_at_dead_ends():
    graph = graph_of([(0, 1), (1, 2), (0, 2), (1, 3)], weights=np.array([1, 1, 1, 3.0]))
    paths = Walker(graph, 0.5, 4).walks(np.zeros(60_000, int), 3, np.random.default_rng(0))
    third = paths[paths[:, 1] == 1, 2]
    assert np.bincount(third) / len(third) == pytest.approx(
        np.array([2, 0, 1, 0.75]) / 3.75, abs=0.01
    )
    chain = Walker(graph_of([(0, 1)], directed=True), 1, 1)
    assert chain.walks(np.array([0]), 4, np.random.default_rng(0)).tolist() == [[0, 1, -1, -1]]
