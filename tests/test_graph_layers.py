"""The graph layers are torch-geometric's, any other can take their place, and older weights still load."""

import numpy as np
import pytest
import torch
from conftest import ROOT
from torch import nn
from torch_geometric.nn import ChebConv, GCNConv, GINConv, GraphConv, TransformerConv
from torch_geometric.utils import to_dense_adj

import rulnb
from rulnb.graphs.build import neighbours
from rulnb.graphs.sequence import Nodes, SequenceNet
from rulnb.models.aagl_net import train_in_phases
from rulnb.tools.stages import Stage
from rulnb.tools.training import Schedule, repeatable

INDEX = np.linspace(0, 1, 90) ** 2 + np.random.default_rng(0).normal(0, 0.02, 90)
STAGE = np.repeat(list(Stage), 30)
GRAPH = rulnb.build_graph(INDEX, STAGE)
NODES = Nodes.of(INDEX, GRAPH, STAGE)
ROWS = np.arange(90)


def chebyshev(inputs, outputs):
    """It counts the edges that leave a node, so on a whole life it would see the future."""
    return ChebConv(inputs, outputs, K=2)


def isomorphism(inputs, outputs):
    return GINConv(nn.Linear(inputs, outputs))


@pytest.fixture(autouse=True)
def seeded():
    with repeatable():
        yield


@pytest.mark.parametrize(("network", "kind"), [("aagl", GraphConv), ("gcn-lstm", GCNConv)])
def test_every_graph_layer_passes_messages_in_torch_geometric(network, kind):
    net = rulnb.AaglNet(network)
    passed = []
    for layer in net.graph:
        layer.register_propagate_forward_hook(lambda module, *_: passed.append(type(module)))
    net.at(NODES, ROWS)
    assert passed == [kind] * 4


@pytest.mark.parametrize("layer", [None, "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv", "LEConv"])
@pytest.mark.parametrize("causal", [True, False])
def test_a_batch_gives_what_the_whole_graph_gives(layer, causal):
    graph = rulnb.build_graph(INDEX, STAGE, causal)
    net = SequenceNet("sage", [8, 6, 5, 4], hidden=[], outputs=1, layer=layer)
    h = torch.from_numpy(NODES.x)
    for conv in net.graph:
        weights = [] if layer == "SAGEConv" else [graph.edge_weight[:, None]]
        h = conv(h, graph.edge_index, *weights).relu()
    ends = np.array([85, 0, 40])
    expected = net.head(h)[ends].detach().numpy()
    assert np.allclose(net.at(Nodes.of(INDEX, graph, STAGE), ends), expected, atol=1e-5)


def test_the_form_of_a_graph_and_the_order_of_its_edges_do_not_matter():
    net = rulnb.AaglNet().eval()
    shuffled = GRAPH.edge_subgraph(torch.randperm(GRAPH.num_edges))
    for graph in (shuffled, neighbours(INDEX, STAGE)):
        assert np.allclose(net.at(Nodes.of(INDEX, graph, STAGE), ROWS), net.at(NODES, ROWS), atol=1e-5)


def test_joined_lives_do_not_hear_each_other():
    net = rulnb.AaglNet().eval()
    other = Nodes.of(INDEX[:50] + 1, rulnb.build_graph(INDEX[:50]), STAGE[:50])
    assert np.allclose(net.at(Nodes.joined([other, NODES]), 50 + ROWS), net.at(NODES, ROWS), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "weighted"),
    [(None, True), ("GCNConv", True), ("GATConv", True), (chebyshev, True), ("SAGEConv", False), (isomorphism, False)],
)
def test_the_weights_reach_each_layer_that_takes_them(layer, weighted):
    net = rulnb.AaglNet(layer=layer).eval()
    batch = NODES.batch(np.array([80]), len(net.graph), "cpu")
    flipped = batch._replace(edge_weight=batch.edge_weight.flip(0))
    assert torch.equal(net(batch), net(flipped)) != weighted


@pytest.mark.parametrize("layer", [None, "GATConv", "GCNConv", "TAGConv", chebyshev])
def test_no_layer_sees_a_later_snapshot(layer):
    net = rulnb.AaglNet(layer=layer).eval()
    so_far = Nodes.of(INDEX[:70], rulnb.build_graph(INDEX[:70], STAGE[:70]), STAGE[:70])
    assert np.allclose(net.at(so_far, ROWS[:70]), net.at(NODES, ROWS)[:70], rtol=0, atol=1e-6)


@pytest.mark.parametrize("layer", ["SAGEConv", "GATConv", chebyshev])
def test_another_layer_learns(layer):
    net = rulnb.AaglNet(small=True, layer=layer)
    train_in_phases(net, [(NODES, 1 - INDEX)], [(list(Stage), Schedule(60, 0.01, anneal=True))])
    assert np.abs(net.at(NODES, ROWS)[:, 0] - (1 - INDEX)).mean() < 0.08


def test_a_model_with_a_named_layer_is_saved_and_loaded(tmp_path):
    run, *others = rulnb.simulate(3, snapshots=40, samples=256)
    model = rulnb.make_forecaster("aagl", preset="quick", layer="GATConv").fit(others)
    model.save(tmp_path)
    loaded = rulnb.load_forecaster(tmp_path)
    assert "graph.0.att_src" in loaded.members_[0]
    assert loaded.predict(run).equals(model.predict(run))


def test_a_model_with_a_function_for_a_layer_forecasts_but_is_not_saved(tmp_path):
    run, *others = rulnb.simulate(3, snapshots=40, samples=256)
    model = rulnb.make_forecaster("aagl", preset="quick", layer=lambda *widths: isomorphism(*widths)).fit(others)
    life_left = model.predict(run).life_left
    assert life_left.iloc[-1] < life_left.iloc[0]
    with pytest.raises(rulnb.InputError, match="holds no code"):
        model.save(tmp_path)


def test_the_classifier_takes_another_layer():
    classifier = rulnb.StageClassifier(network="gcn", preset="quick", layer="SAGEConv").fit([INDEX], [STAGE])
    assert "graph.0.lin_l.weight" in classifier.weights_[0]
    assert classifier.predict(INDEX)[[5, 45, 85]].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layer": "gat"}, "must name a class"),
        ({"layer": "ChebConv"}, "give a function"),
        ({"layer": GraphConv(8, 8)}, "give a function"),
        ({"layer": 3}, "give a function"),
        ({"layer": lambda *widths: TransformerConv(*widths, heads=2)}, "concat=False"),
        ({"layer": lambda *widths: GCNConv(*widths, cached=True)}, "cached"),
        ({"layer": "GATConv", "network": "lstm"}, "no graph layers"),
    ],
)
def test_a_layer_that_cannot_work_is_refused(settings, message):
    with pytest.raises(rulnb.InputError, match=message):
        rulnb.AaglNet(**settings)


# What releases up to 0.2.0 stored and drew


@pytest.mark.parametrize("encoder", ["sage", "gcn"])
def test_a_layer_stored_as_one_matrix_gives_the_papers_formula(encoder):
    x = torch.from_numpy(NODES.x)
    heard = to_dense_adj(GRAPH.edge_index, edge_attr=GRAPH.edge_weight)[0].T @ x
    features = torch.cat([x, heard], dim=1) if encoder == "sage" else heard
    stored = nn.Linear(features.shape[1], 5)
    net = SequenceNet(encoder, [8, 5], hidden=[], outputs=1)
    net.load_state_dict(stored.state_dict(prefix="graph.0.linear.") | net.head.state_dict(prefix="head."))
    assert np.allclose(net.at(NODES, ROWS), net.head(stored(features).relu()).detach().numpy(), atol=1e-5)


def test_a_stored_model_gives_its_releases_forecast_also_when_saved_again(tmp_path):
    (run,) = rulnb.simulate(1, seed=7, snapshots=40, samples=1024)
    rulnb.load_forecaster(ROOT / "tests/format_1/aagl").save(tmp_path)
    for folder in (ROOT / "tests/format_1/aagl", tmp_path):
        life_left = rulnb.load_forecaster(folder, "cpu").predict(run).life_left
        assert np.allclose(life_left.iloc[[10, 20, 30, 39]], [0.753758, 0.437426, 0.398960, 0.216555], atol=1e-4)


@pytest.mark.parametrize(
    ("network", "graph_sum", "last_drawn"), [("aagl", 2.38749, 0.153638), ("gcn-lstm", -6.68667, 0.073076)]
)
def test_a_seed_draws_the_first_weights_behind_the_published_scores(network, graph_sum, last_drawn):
    with repeatable(3):
        net = rulnb.AaglNet(network, small=True)
    assert sum(value.sum().item() for value in net.graph.parameters()) == pytest.approx(graph_sum, abs=1e-4)
    assert net.head.bias.item() == pytest.approx(last_drawn, abs=1e-6)
