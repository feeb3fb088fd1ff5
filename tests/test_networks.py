import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch import nn

import rulnb
from rulnb.graphs.build import neighbours
from rulnb.graphs.sequence import Nodes, StageAttention
from rulnb.health.classifier import CLASSIFIERS
from rulnb.health.fusion import index_quality, pearson_spearman, smooth
from rulnb.health.staging import stage_scores
from rulnb.models.aagl_net import ENCODERS, train_in_phases
from rulnb.models.fdbrp import row_batch, train_on_rows
from rulnb.models.fdbrp_blocks import Dcm
from rulnb.models.fdbrp_net import NETWORKS
from rulnb.models.fdbrp_rows import Rows, resample
from rulnb.tools import training
from rulnb.tools.devices import pick_device
from rulnb.tools.stages import Stage
from rulnb.tools.training import Schedule, count_parameters, inference, repeatable, train, weights_of

INDEX = np.linspace(0, 1, 90) ** 2
STAGE = np.repeat(list(Stage), 30)
NODES = Nodes.of(INDEX, neighbours(INDEX, STAGE), STAGE)
TABLE = pd.DataFrame({"rms": INDEX})
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    with repeatable():
        yield


# The training loop


def small_problem():
    with repeatable():
        net = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))
        x = torch.randn(32, 3)

    def batches(rng):
        return x[rng.permutation(32)].split(8)

    def loss(batch):
        return (net(batch)[:, 0] - batch.sum(1)).square().mean()

    return net, batches, loss


def test_the_loop_takes_the_steps_of_a_plain_one():
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    plain = copy.deepcopy(ours)
    x = torch.randn(9, 3)
    optimizer = torch.optim.AdamW(plain.parameters(), 0.05, weight_decay=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        (plain(x) - 5).square().mean().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()
    train(ours, lambda rng: [x], lambda x: (ours(x) - 5).square().mean(), Schedule(20, 0.05, weight_decay=0.1))
    assert torch.allclose(ours(x), plain(x), atol=1e-4)


def test_an_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0)
    schedule = Schedule(6, 0.05, anneal=True)
    whole, batches, loss = small_problem()
    train(whole, batches, loss, schedule)
    epochs = []

    def counted(rng):
        epochs.append(rng)
        if len(epochs) == 5:
            raise KeyboardInterrupt
        return batches(rng)

    interrupted, _, loss = small_problem()
    with pytest.raises(KeyboardInterrupt):
        train(interrupted, counted, loss, schedule, checkpoint=tmp_path / "state.pt")
    resumed, _, loss = small_problem()
    train(resumed, counted, loss, schedule, checkpoint=tmp_path / "state.pt")
    assert len(epochs) == 7  # only the fifth is begun twice
    assert all(map(torch.equal, resumed.parameters(), whole.parameters()))


def test_early_stopping_keeps_the_best_epoch():
    net, batches, loss = small_problem()
    scores = iter([np.nan, 1, 2, 2, 0])
    weights_by_epoch = []

    def held_out():
        weights_by_epoch.append(weights_of(net))
        return next(scores)

    assert train(net, batches, loss, Schedule(5, 0.05, patience=2), held_out=held_out) == [np.inf, 1, 2, 2]
    assert np.array_equal(weights_of(net)["0.weight"], weights_by_epoch[1]["0.weight"])


def test_training_steps_stay_on_their_device():
    """A meta tensor holds no values, so reading one back, or mixing it with a CPU tensor, raises."""
    schedule = Schedule(1, 1e-3)
    aagl = rulnb.AaglNet(small=True).to("meta")
    train_in_phases(aagl, [(NODES, INDEX)], [(list(Stage), schedule)])
    fdbrp = rulnb.FdbrpNet().to("meta")
    train_on_rows(fdbrp, [Rows(np.ones((3, 900, 2)), np.ones(3), 800)], schedule)
    lstm = rulnb.StepLstm().to("meta")
    lstm(torch.zeros(2, 5, device="meta")).sum().backward()
    assert all(net.head.weight.grad.is_meta for net in (aagl, fdbrp, lstm))


def test_a_missing_device_is_an_error():
    with pytest.raises(rulnb.InputError, match="cuda:99"):
        pick_device("cuda:99")


# Gradients


def without_gradient(net, inputs):
    """The parameters that do not move the output. In double precision, rounding cannot pass for a gradient."""
    net.zero_grad()
    net(inputs).sum().backward()
    return {name for name, value in net.named_parameters() if value.grad is None or value.grad.abs().max() < 1e-10}


@pytest.mark.parametrize("network", NETWORKS)
def test_every_weight_of_every_waveform_network_has_a_gradient(network):
    net = rulnb.FdbrpNet(2, network).double()
    rows = (torch.randn(8, 2, 1536) * torch.rand(8, 2, 1)).double()
    # A softmax cancels a bias that is added to all its inputs.
    before_softmax = {"predictor.1.bias"} if network == "am-rnn" else set()
    assert without_gradient(net.eval(), rows) == before_softmax
    # In training, a batch norm also takes away any bias before it. It must take away nothing else.
    assert all(name.endswith(".bias") for name in without_gradient(net.train(), rows))


@pytest.mark.parametrize("network", ENCODERS)
def test_every_weight_of_every_sequence_network_has_a_gradient(network):
    net = rulnb.AaglNet(network).double()
    batch = NODES.batch(np.array([20, 50, 80]), len(net.graph), CPU)
    batch = batch._replace(x=batch.x.double(), edge_weight=batch.edge_weight.double())
    assert without_gradient(net, batch) == {"attention.score.2.bias"}  # before a softmax


def test_the_gradient_check_sees_a_network_that_is_cut_off():
    net = rulnb.FdbrpNet().double()
    nn.init.zeros_(net.head.weight)
    moving = set(dict(net.named_parameters())) - without_gradient(net, torch.randn(4, 2, 1536).double())
    assert moving == {"head.weight", "head.bias"}


# FDBRP


@pytest.mark.parametrize(("kernels", "dilations"), [((2, 3), (1, 2, 4)), ((5,), (1, 2)), ((2,), (1, 2, 4, 8))])
def test_dcm_is_causal_and_sees_what_the_formula_says(kernels, dilations):
    dcm = Dcm(4, kernels, dilations).eval()
    x = torch.randn(1, 4, 80, requires_grad=True)
    dcm(x)[0, :, 60].sum().backward()
    frames_seen = x.grad.abs().sum((0, 1)).nonzero().ravel().tolist()
    field = 1 + 2 * (max(kernels) - 1) * sum(dilations)
    assert frames_seen == list(range(61 - field, 61))


@pytest.mark.parametrize(("axes", "samples"), [(1, 16), (2, 2560), (3, 32768), (1, 1001)])
def test_fdbrp_takes_any_shape_and_keeps_rows_apart(axes, samples):
    net = rulnb.FdbrpNet(axes).eval()
    x = torch.randn(3, axes, samples)
    assert torch.allclose(net(x)[:1], net(x[:1]), atol=1e-5)
    assert net(x)[0] != net(5 * x)[0]


def test_fdbrp_is_no_larger_than_the_papers():
    assert 4 * count_parameters(rulnb.FdbrpNet(2)) <= 12.82 * 1024


def rising_tone(seed):
    """A life in which a tone grows out of the noise. Every snapshot is equally loud, so only the spectrum tells."""
    rng = np.random.default_rng(seed)
    life_left = np.linspace(1, 0, 40)
    snapshots = []
    for left in life_left:
        tone = np.sin(0.9 * np.arange(768)[:, None] + rng.uniform(0, 2 * np.pi, size=2))
        x = rng.normal(size=(768, 2)) + 0.3 * 10 ** (1 - left) * tone
        snapshots.append(x / x.std())
    return Rows(snapshots, life_left, width=768)


def test_fdbrp_learns_the_life_left_of_an_unseen_bearing():
    net = rulnb.FdbrpNet()
    train_on_rows(net, [rising_tone(0), rising_tone(1)], Schedule(4, 0.01, anneal=True))
    unseen = rising_tone(2)
    x, life_left = row_batch([(unseen, row) for row in range(len(unseen))], CPU)
    with inference():
        error = net(x) - life_left
    assert error.square().mean().sqrt() < 0.1  # the best constant scores 0.29


def test_resampling_gives_the_papers_length():
    assert len(resample(np.zeros((4_030_464, 1), np.int8))) == pytest.approx(6_045_694, abs=1)


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("width", [6, 7, 8])
def test_rows_are_the_stream_cut_up(width, overlap):
    snapshots = np.arange(80.0).reshape(4, 10, 2)
    samples = np.concatenate(snapshots)
    stream = resample(samples) if overlap else samples
    rows = Rows(snapshots, np.linspace(1, 0, 4), width, overlap)
    assert len(rows) == len(stream) // width
    assert np.array_equal(np.hstack([rows[row] for row in range(len(rows))]).T, stream[: len(rows) * width])


def test_rows_keep_nothing_in_memory():
    tracemalloc.start()
    rows = Rows((np.full((32768, 2), k, np.float32) for k in range(123)), np.linspace(1, 0, 123), 32768)
    last = rows[len(rows) - 1]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(rows) == 184
    assert last.max() == 122
    assert peak_bytes < 3e6


# AAGL and the stage classifier


def test_attention_reaches_as_far_as_the_stage_allows():
    one_window_per_stage = torch.arange(3)[:, None].expand(3, 8)
    weights = StageAttention(4).weights(torch.randn(3, 8, 4), one_window_per_stage)
    assert (weights[:, -1] > 0).sum(1).tolist() == [1, 8, 3]
    assert not weights.triu(1).any()


def test_aagl_has_the_papers_sizes():
    net = rulnb.AaglNet()
    assert [lstm.input_size for lstm in net.lstms] == [128, 50, 100, 150, 200]
    assert [lstm.hidden_size for lstm in net.lstms] == [50, 100, 150, 200, 100]


@pytest.mark.parametrize("network", ENCODERS)
def test_each_sequence_network_learns(network):
    net = rulnb.AaglNet(network, small=True)
    life_left = 1 - INDEX
    train_in_phases(net, [(NODES, life_left)], [(list(Stage), Schedule(60, 0.01, anneal=True))])
    assert np.abs(net.at(NODES, np.arange(90))[:, 0] - life_left).mean() < 0.08


@pytest.mark.parametrize("network", CLASSIFIERS)
def test_each_classifier_learns_the_stages(network):
    classifier = rulnb.StageClassifier(network=network).fit([INDEX], [STAGE])
    assert np.mean(classifier.predict(INDEX) == STAGE) > 0.9


# Fusion and staging


@pytest.mark.parametrize("seed", range(4))
def test_fusion_screens_groups_and_rises_whatever_the_seed(seed):
    t = np.linspace(0, 1, 400)
    noise = np.random.default_rng(0).random(400)
    table = pd.DataFrame({"a": t, "b": -(t**2), "c": np.exp(t), "noise": noise, "flat": 1, "blip": t == 1}, dtype=float)
    fusion = rulnb.HealthFusion(epochs=15, seed=seed).fit([table])
    assert fusion.columns_ == ["a", "b", "c", "noise"]
    assert [group.tolist() for group in fusion.groups_] == [[0, 1, 2], [3]]
    assert np.corrcoef(fusion.transform(table), t)[0, 1] > 0.8


def test_the_untrained_encoder_is_the_first_principal_component():
    """Of two standardised features that rise together, that is their sum."""
    table = pd.DataFrame(np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], size=2000))
    index = rulnb.HealthFusion(epochs=0).fit([table]).transform(table)
    component = smooth((table / table.std()).sum(axis=1).to_numpy())
    assert abs(np.corrcoef(index, component)[0, 1]) == pytest.approx(1)


def test_fusion_memory_is_linear_in_the_snapshots():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.linspace(0, 1, 30_000)[:, None] + rng.normal(0, 0.05, (30_000, 4)))
    rulnb.HealthFusion(epochs=1).fit([table.head(50)])  # so that imports are not counted
    tracemalloc.start()
    rulnb.HealthFusion(epochs=1).fit([table]).transform(table)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 300e6


def test_fusion_helpers():
    t = np.linspace(0, 1, 100)
    assert pearson_spearman(np.c_[t, -(t**4)])[0, 1] == pytest.approx((np.corrcoef(t, t**4)[0, 1] + 1) / 2)
    assert np.allclose(smooth(t**2)[21:], t[21:] ** 2)
    expected = {"monotonicity": 1, "trendability": 0.968, "prognosability": 1}
    assert index_quality([t, t**2]) == pytest.approx(expected, abs=0.01)


def test_gmm_stages_are_ordered_even_when_one_component_is_wide():
    rng = np.random.default_rng(0)
    index = np.r_[rng.normal(0, 0.02, 500), rng.normal(0.3, 0.02, 200), rng.normal(1, 0.3, 100)]
    assert rulnb.GmmStager().fit([index]).predict(np.array([-5, 0, 0.3, 1, 9])).tolist() == [0, 0, 1, 2, 2]


def test_a_stages_delay_ignores_a_flicker():
    decided = np.repeat(list(Stage), [35, 23, 32])
    decided[10:12] = Stage.SEVERE
    scores = stage_scores(STAGE, decided)
    assert (scores["slight_delay"], scores["severe_delay"]) == (5, -2)


# Mistakes that a caller can make


@pytest.mark.parametrize(
    ("model", "data", "method", "one"),
    [
        (rulnb.HealthFusion(epochs=1, seed=3), [[TABLE]], "transform", TABLE),
        (rulnb.GmmStager(seed=3), [[INDEX]], "predict", INDEX),
        (rulnb.StageClassifier(network="gcn", preset="quick", seed=3), [[INDEX], [STAGE]], "predict", INDEX),
    ],
    ids=["fusion", "stager", "classifier"],
)
def test_a_helper_clones_and_says_when_it_is_unfitted_or_given_a_list_for_one(model, data, method, one):
    with pytest.raises(rulnb.InputError, match="wrap it"):
        model.fit(*[lives[0] for lives in data])
    with pytest.raises(rulnb.InputError, match="takes a list"):
        model.fit(*[[] for _ in data])
    model.fit(*data)
    with pytest.raises(rulnb.InputError, match="pick one"):
        getattr(model, method)([one])

    twin = clone(model)
    with pytest.raises(rulnb.InputError, match="has not been fitted"):
        getattr(twin, method)(one)
    assert np.array_equal(getattr(twin.fit(*data), method)(one), getattr(model, method)(one))


def test_fusion_names_a_feature_that_is_missing():
    fusion = rulnb.HealthFusion(epochs=1).fit([TABLE])
    with pytest.raises(rulnb.InputError, match=r"lacks 1 .*rms"):
        fusion.transform(TABLE.rename(columns={"rms": "peak"}))


def test_the_stager_says_how_to_turn_a_run_into_an_index():
    with pytest.raises(rulnb.InputError, match="HealthFusion"):
        rulnb.GmmStager().fit(rulnb.simulate(2, snapshots=20, samples=64))


@pytest.mark.parametrize(("labels", "message"), [(STAGE[1:], "a stage for each snapshot"), (STAGE + 1, "must be 0")])
def test_the_classifier_refuses_labels_that_are_not_its_stages(labels, message):
    with pytest.raises(rulnb.InputError, match=message):
        rulnb.StageClassifier().fit([INDEX], [labels])


def test_a_network_names_the_shape_that_it_takes():
    with pytest.raises(rulnb.InputError, match=r"\(rows, 2, samples\)"):
        rulnb.FdbrpNet(2)(torch.zeros(2, 1536))
    with pytest.raises(rulnb.InputError, match=r"\(windows, steps\)"):
        rulnb.StepLstm().after(np.zeros(5))
