import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import rulnb
from rulnb.graphs.build import neighbours
from rulnb.graphs.sequence import Nodes, StageAttention
from rulnb.health.classifier import CLASSIFIERS
from rulnb.health.fusion import index_quality, pearson_spearman, smooth
from rulnb.models.aagl_net import ENCODERS, train_in_phases
from rulnb.models.fdbrp import train_on_rows
from rulnb.models.fdbrp_blocks import Dcm
from rulnb.models.fdbrp_net import NETWORKS
from rulnb.models.fdbrp_rows import Rows, resample
from rulnb.tools import training
from rulnb.tools.devices import pick_device
from rulnb.tools.training import Schedule, count_parameters, repeatable, train, weights_of

INDEX = np.linspace(0, 1, 90) ** 2
STAGE = np.arange(90) // 30
NODES = Nodes.of(INDEX, neighbours(INDEX, STAGE), STAGE)


def small_problem():
    with repeatable():
        net, x = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1)), torch.randn(32, 3)
    return (
        net,
        lambda rng: x[rng.permutation(32)].split(8),
        lambda batch: (net(batch)[:, 0] - batch.sum(1)).square().mean(),
    )


def test_an_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0)
    whole, schedule, epochs = small_problem(), Schedule(6, 0.05, anneal=True), []
    train(*whole, schedule)
    for dies_at in (4, None):
        net, batches, loss = small_problem()

        def counted(rng, dies_at=dies_at, batches=batches):
            if len(epochs) == dies_at:
                raise KeyboardInterrupt
            epochs.append(1)
            return batches(rng)

        try:
            train(net, counted, loss, schedule, checkpoint=tmp_path / "state.pt")
        except KeyboardInterrupt:
            continue
    assert len(epochs) == 6 and all(torch.equal(a, b) for a, b in zip(net.parameters(), whole[0].parameters()))


def test_early_stopping_keeps_the_best_epoch():
    (net, batches, loss), scores, seen = small_problem(), iter([3, 1, 2, 2, 0]), []
    history = train(
        net, batches, loss, Schedule(5, 0.05, patience=2), held_out=lambda: seen.append(weights_of(net)) or next(scores)
    )
    assert history == [3, 1, 2, 2] and np.array_equal(weights_of(net)["0.weight"], seen[1]["0.weight"])


@pytest.mark.parametrize(("kernels", "dilations"), [((2, 3), (1, 2, 4)), ((5,), (1, 2)), ((2,), (1, 2, 4, 8))])
def test_dcm_is_causal_and_sees_what_the_formula_says(kernels, dilations):
    dcm, x = Dcm(4, kernels, dilations).eval(), torch.randn(1, 4, 80, requires_grad=True)
    dcm(x)[0, :, 60].sum().backward()
    field = 1 + sum((max(kernels) - 1) * d for d in dilations for _ in range(2))
    assert x.grad.abs().sum((0, 1)).nonzero().ravel().tolist() == list(range(61 - field, 61))


@pytest.mark.parametrize(("axes", "samples"), [(1, 16), (2, 2560), (3, 32768), (1, 1001)])
def test_fdbrp_takes_any_shape_and_keeps_rows_apart(axes, samples):
    net, x = rulnb.FdbrpNet(axes).eval(), torch.randn(3, axes, samples)
    assert torch.allclose(net(x)[:1], net(x[:1]), atol=1e-5) and net(x)[0] != net(5 * x)[0]
    assert 4 * count_parameters(rulnb.FdbrpNet(2)) <= 12.82 * 1024


@pytest.mark.parametrize("network", NETWORKS)
def test_every_weight_of_every_waveform_network_is_used(network):
    net = rulnb.FdbrpNet(2, network)
    net(torch.randn(4, 2, 1536)).sum().backward()
    assert all(parameter.grad is not None for parameter in net.parameters())


def test_resampling_gives_the_papers_length_and_rows_keep_nothing_in_memory():
    assert len(resample(np.zeros((4_030_464, 1), np.int8))) == pytest.approx(6_045_694, abs=1)
    tracemalloc.start()
    rows = Rows((np.full((32768, 2), k, np.float32) for k in range(123)), np.linspace(1, 0, 123), 32768)
    last = rows[len(rows) - 1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 184 and last.max() == 122 and peak < 3e6


def test_attention_reaches_as_far_as_the_stage_allows():
    weights = StageAttention(4).weights(torch.randn(3, 8, 4), torch.arange(3)[:, None].expand(3, 8))
    assert (weights[:, -1] > 0).sum(1).tolist() == [1, 8, 3] and not weights.triu(1).any()


def test_aagl_has_the_papers_sizes_and_uses_the_edge_weights():
    net = rulnb.AaglNet().eval()
    assert [(lstm.input_size, lstm.hidden_size) for lstm in net.lstms] == [
        (128, 50),
        (50, 100),
        (100, 150),
        (150, 200),
        (200, 100),
    ]
    batch = NODES.batch(np.array([80]), 4, torch.device("cpu"))
    assert not torch.equal(net(batch), net(batch._replace(hops=[(n, w.flip(1)) for n, w in batch.hops])))


@pytest.mark.parametrize("network", ENCODERS)
def test_each_sequence_network_learns(network):
    with repeatable():
        net = rulnb.AaglNet(network, small=True)
    train_in_phases(net, [(NODES, 1 - INDEX)], [([0, 1, 2], Schedule(60, 0.01, anneal=True))])
    with torch.no_grad():
        assert np.abs(net.at(NODES, np.arange(90))[:, 0] - (1 - INDEX)).mean() < 0.08


@pytest.mark.parametrize("network", CLASSIFIERS)
def test_each_classifier_learns_the_stages(network):
    classifier = rulnb.StageClassifier(network=network).fit([INDEX], [STAGE])
    assert np.mean(classifier.predict(INDEX) == STAGE) > 0.9


def test_training_steps_stay_on_their_device():
    """A meta tensor holds no values, so reading one back, or mixing it with a CPU tensor, raises."""
    schedule, rows = Schedule(1, 1e-3), Rows(np.ones((3, 900, 2)), np.ones(3), 800)
    for net, fit in [
        (rulnb.AaglNet(small=True), lambda net: train_in_phases(net, [(NODES, INDEX)], [([0, 1, 2], schedule)])),
        (rulnb.FdbrpNet(), lambda net: train_on_rows(net, [rows], schedule)),
        (rulnb.StepLstm(), lambda net: net(torch.zeros(2, 5, device="meta")).sum().backward()),
    ]:
        fit(net.to("meta"))
        assert net.head.weight.grad.is_meta


def test_a_missing_device_is_an_error():
    with pytest.raises(rulnb.InputError, match="cuda:99"):
        pick_device("cuda:99")


def test_fusion_screens_groups_and_rises_whatever_the_seed():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 400)
    columns = {"a": t, "b": -(t**2), "c": np.exp(t), "noise": rng.random(400), "flat": 1.0, "blip": t == 1}
    table = pd.DataFrame(columns).astype(float)
    for seed in range(4):
        fusion = rulnb.HealthFusion(epochs=15, seed=seed).fit([table])
        assert fusion.columns_ == ["a", "b", "c", "noise"] and [g.tolist() for g in fusion.groups_] == [[0, 1, 2], [3]]
        assert np.corrcoef(fusion.transform(table), t)[0, 1] > 0.8


def test_fusion_memory_is_linear_in_the_snapshots():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.linspace(0, 1, 30_000)[:, None] + rng.normal(0, 0.05, (30_000, 4)))
    rulnb.HealthFusion(epochs=1).fit([table.head(50)])
    tracemalloc.start()
    rulnb.HealthFusion(epochs=1).fit([table]).transform(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6


def test_fusion_helpers():
    t = np.linspace(0, 1, 100)
    assert pearson_spearman(np.c_[t, -(t**4)])[0, 1] == pytest.approx((np.corrcoef(t, t**4)[0, 1] + 1) / 2)
    assert np.allclose(smooth(t**2)[21:], t[21:] ** 2)
    assert index_quality([t, t**2]) == pytest.approx(
        {"monotonicity": 1, "trendability": 0.968, "prognosability": 1}, abs=0.01
    )


def test_gmm_stages_are_ordered_even_when_one_component_is_wide():
    rng = np.random.default_rng(0)
    stager = rulnb.GmmStager().fit(
        [np.r_[rng.normal(0, 0.02, 500), rng.normal(0.3, 0.02, 200), rng.normal(1, 0.3, 100)]]
    )
    assert stager.predict(np.array([-5, 0, 0.3, 1, 9])).tolist() == [0, 0, 1, 2, 2]


def test_the_loop_takes_the_steps_of_a_plain_one():
    torch.manual_seed(0)
    ours, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), torch.randn(9, 3)
    plain = copy.deepcopy(ours)
    optimizer = torch.optim.AdamW(plain.parameters(), 0.05, weight_decay=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        (plain(x) - 5).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()
    train(ours, lambda rng: [x], lambda x: (ours(x) - 5).square().mean(), Schedule(20, 0.05, weight_decay=0.1))
    assert torch.allclose(ours(x), plain(x), atol=1e-4) and np.float32(1e-40) * np.float32(2) > 0
