import copy
import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from stand_ins import SecondDevice
from torch import nn

import genbounds as gb
from genbounds.certificate import compression, untrained_network
from genbounds.certificate.pick_to_learn import picking, rounds
from genbounds.certificate.pick_to_learn.judge import RIGHT, Judge
from genbounds.certificate.pick_to_learn.picking import Picker
from genbounds.certificate.pick_to_learn.recipe import FAMILY_SIZE, MOST_ROUNDS
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.models.interface import OutputKind
from genbounds.theory.compression import compression_bound

QUICK = {"effort": 2, "growth": 0.3, "batch_size": 16, "step_size": 0.03}
certify = partial(gb.certify_by_compression, **QUICK)


def points(n, seed=0, flip=0.05):
    """Gaussian points in the plane, labelled by the first coordinate's sign but for some flips."""
    rng = np.random.default_rng(seed)
    x = torch.from_numpy(rng.normal(size=(n, 2))).float()
    return Split(x, (x[:, 0] > 0).long() ^ torch.from_numpy(rng.random(n) < flip))


def seeded(*layers):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(*layers)
        for layer in model:
            getattr(layer, "reset_parameters", lambda: None)()
        return model


def same_weights(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(a.equal(b) for a, b in pairs)


def is_stable(run, train):
    """Whether the compression set gives the same run: alone, reordered, and with some others."""
    found, rng = run(train, rounds=None), np.random.default_rng(0)
    others = np.setdiff1d(np.arange(len(train)), found.compression)
    assert found.rounds > 1
    assert len(others) > 10
    for kept in (others[:0], others[::3], others[1:]):
        rows = torch.from_numpy(rng.permutation(np.concatenate([found.compression, kept])))
        again = run(train[rows], rounds=found.rounds)
        if not same_weights(found.model, again.model):
            return False
        if len(again.compression) != len(found.compression):
            return False
    return True


def table_case():
    layers = nn.BatchNorm1d(2), nn.Linear(2, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 2)
    return partial(certify, seeded(*layers), seed=7, start="given"), points(300)


def image_case():
    digits = gb.load_dataset("mnist-5k").train
    model = untrained_network("cnn-4", (1, 28, 28), 3)
    return partial(certify, model, effort=1), digits[(digits.y < 3).nonzero()[:150, 0]]


def own_case():
    def jitter(x):
        return x + 0.05 * torch.randn_like(x) * np.random.rand()  # noqa: NPY002

    model = seeded(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid())
    momentum = partial(torch.optim.SGD, lr=0.2, momentum=0.9)
    own = {"optimizer": momentum, "augment": jitter, "effort": 2, "growth": 0.3}
    return partial(gb.certify_by_compression, model, **own), points(200)


def repeats_case():
    train = points(400, flip=0.1)
    return partial(certify, gb.mlp([2, 8, 2])), Split(train.x.round(), train.y)


def index_case():
    x = torch.from_numpy(np.random.default_rng(0).integers(6, size=(200, 4)))
    model = seeded(nn.Embedding(6, 3), nn.Flatten(), nn.Linear(12, 2))
    return partial(certify, model), Split(x, (x[:, 0] > 2).long())


@pytest.mark.parametrize("case", [table_case, image_case, own_case, repeats_case, index_case])
def test_the_compression_set_alone_gives_the_same_weights(case):
    assert is_stable(*case())


def centring_by_all_examples(monkeypatch):
    train = Picker.train

    def leaky(self, picked):
        train(self, Split(picked.x - self.examples.x.mean(0), picked.y))

    monkeypatch.setattr(Picker, "train", leaky)


def picking_by_row_number(monkeypatch):
    monkeypatch.setattr(picking, "shuffled", lambda hashes, _: torch.arange(len(hashes)))


def seeding_by_the_sample_size(monkeypatch):
    train = Picker.train

    def leaky(self, picked):
        self.seed = len(self.examples)
        train(self, picked)

    monkeypatch.setattr(Picker, "train", leaky)


def picking_a_share_of_the_mistakes(monkeypatch):
    picks = Picker.next_picks
    monkeypatch.setattr(Picker, "next_picks", lambda s: picks(s)[: 1 + len(s.mistakes()) // 20])


@pytest.mark.parametrize(
    "leak",
    [
        centring_by_all_examples,
        picking_by_row_number,
        seeding_by_the_sample_size,
        picking_a_share_of_the_mistakes,
    ],
)
def test_a_leak_is_caught_by_removing_examples(leak, monkeypatch):
    leak(monkeypatch)
    assert not is_stable(*table_case())


def exact_error(model, flip):
    """A linear classifier's error on `points`, from the normal law of its score."""
    weight, bias = (tensor.detach().double().numpy() for tensor in model.parameters())
    (along, across), offset = weight[1] - weight[0], bias[1] - bias[0]
    first = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    disagrees = stats.norm.cdf(-np.sign(first) * (along * first + offset) / abs(across)).mean()
    return flip + (1 - 2 * flip) * disagrees


def too_many(failures, delta):
    return stats.binomtest(sum(failures), len(failures), delta, alternative="greater").pvalue < 0.01


@pytest.mark.slow
def test_failures_pass_a_binomial_test_unless_the_mistakes_are_left_out():
    delta, flip, failures = 0.5, 0.1, []  # so large a delta leaves the bound little slack
    for seed in range(120):
        model, train = gb.mlp([2, 2]), points(200, seed, flip)
        found = certify(model, train, rounds=4, delta=delta, effort=1, step_size=0.3)
        error = exact_error(found.model, flip)
        leaky = compression_bound(k=found.picked, m=200, delta=delta)
        failures.append((float(found) < error, float(leaky) < error))
    honest, leaky = zip(*failures, strict=True)
    assert any(honest)
    assert not too_many(honest, delta)
    assert too_many(leaky, delta)


def test_random_labels_get_no_useful_certificate():
    model, x = gb.mlp([20, 64, 2]), torch.randn(300, 20, generator=torch.Generator().manual_seed(0))
    assert float(certify(model, (x, points(300).y))) > 0.5
    assert float(certify(model, (x, x[:, 0] > 0))) < 0.4


def test_the_result_is_what_it_says_and_nothing_else_is_touched():
    (run, train), test, state = table_case(), points(500, 1), torch.get_rng_state()
    before = copy.deepcopy(run.args[0])
    with torch.no_grad():
        found = run(train, test)
    assert same_weights(before, run.args[0])
    assert torch.get_rng_state().equal(state)
    assert same_weights(found.model, run(train).model)

    wrong = (found.model(train.x).argmax(1) != train.y).nonzero()[:, 0]
    rows = found.compression.tolist()
    assert sorted(rows) == sorted({*rows[: found.picked], *wrong.tolist()})
    assert found.test_error == int((found.model(test.x).argmax(1) != test.y).sum()) / 500
    assert len(rows) == found.path[:, 1:].sum(1).min()
    assert found.delta == 0.035 / MOST_ROUNDS
    assert float(found) == float(compression_bound(k=len(rows), m=300, delta=found.delta))
    assert run(train, rounds=2, choices=5).delta == 0.035 / 5
    assert "It assumes that the starting weights (fingerprint" in str(found)
    assert "number of rounds" not in found.assumptions[-1]
    assert "number of rounds" in run(train, rounds=2).assumptions[-1]


def test_rounding_by_place_in_a_batch_changes_no_verdict():
    class RoundsByPlace(nn.Module):
        def forward(self, x):
            return x + 1e-6 * torch.arange(len(x))[:, None] * torch.tensor([1.0, 0.0])

    judge = Judge(RoundsByPlace(), OutputKind(2, False), 0.5, torch.device("cpu"))
    x = torch.tensor([[0, 2e-6], [0, 0.5 + 2e-6], [2e-6, 0], [1, 1]]).repeat(5, 1)
    batch = Split(x, torch.zeros(20, dtype=torch.long))
    alone = torch.cat([judge.verdicts(batch[k : k + 1]) for k in range(20)])
    assert judge.verdicts(batch).equal(alone)
    assert (alone == RIGHT).tolist() == [False, False, True, False] * 5


@pytest.mark.parametrize("case", [table_case, image_case])
def test_a_killed_run_resumes_to_the_same_weights(case, tmp_path, monkeypatch):
    (run, train), advance, done = case(), Picker.advance, []
    whole = run(train)

    def dying(self):
        done.append(self.rounds)
        if len(done) == 4:
            raise KeyboardInterrupt
        advance(self)

    monkeypatch.setattr(rounds, "SAVE_SECONDS", 0)
    monkeypatch.setattr(Picker, "advance", dying)
    with pytest.raises(KeyboardInterrupt):
        run(train, checkpoint=tmp_path)
    (file,) = tmp_path.iterdir()
    with pytest.raises(ValueError, match="another model, other data or other settings"):
        run(train[1:], checkpoint=file)
    resumed = run(train, checkpoint=tmp_path)
    assert done[:5] == [0, 1, 2, 3, 3]
    assert same_weights(whole.model, resumed.model)
    assert whole.as_dict() == resumed.as_dict()
    assert not file.exists()


def test_another_device_gives_the_same_picks():
    train, model = points(60), gb.mlp([2, 4, 2])
    own = {"rounds": 3, "effort": 1, "optimizer": partial(torch.optim.SGD, lr=0.1)}
    with SecondDevice():
        there = gb.certify_by_compression(model, train, train, device="meta", **own)
    here = gb.certify_by_compression(model, train, train, **own)
    assert there.compression.equal(here.compression)
    torch.testing.assert_close(there.model.state_dict(), here.model.state_dict())


def test_only_images_are_augmented_unasked():
    digits, model = gb.load_dataset("mnist-5k").train[:50], gb.mlp([784, 10])
    table = Split(torch.rand(50, 784, generator=torch.Generator().manual_seed(0)), digits.y)
    used = [certify(model, each, rounds=1).settings["augment"] for each in (digits, table)]
    assert used == ["warp", "none"]


def test_a_model_that_squeezes_a_batch_of_one_is_judged_alike():
    class Squeezing(nn.Sequential):
        def forward(self, x):
            return super().forward(x).squeeze()

    plain, train = gb.mlp([2, 2]), points(50)
    found = [certify(model, train, rounds=2) for model in (plain, Squeezing(*plain))]
    assert found[0].compression.equal(found[1].compression)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


class Watching(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += len(x)
        return x


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(2, track_running_stats=False), "keeps no running statistics"),
        (Centred(), "differently alone and in a batch"),
        (Noisy(), "differently alone and in a batch"),
        (Watching(), "changes its buffer '0.seen' in evaluation mode"),
    ],
)
def test_a_model_that_would_void_the_guarantee_is_refused(layer, message):
    with pytest.raises(ValueError, match=message):
        certify(seeded(layer, nn.Linear(2, 2)), points(50), start="given")


def test_an_embedding_that_rescales_the_rows_that_it_reads_is_refused():
    tokens = torch.arange(60)[:, None]
    model = seeded(nn.Embedding(60, 8, max_norm=1), nn.Flatten(), nn.Linear(8, 2))
    with pytest.raises(ValueError, match=r"changes its parameter '0\.weight'"):
        gb.certify_by_compression(model, (tokens, tokens[:, 0] % 2), rounds=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": "new"}, "start must be 'fresh' or 'given'"),
        ({"repeats": "yes"}, "repeats must be"),
        ({"pretrained": ["body"]}, "no part of the model"),
        ({"rounds": 0}, "rounds must be a whole number"),
        ({"delta": 1}, "delta must lie strictly between"),
        ({"choices": 0}, "choices must be a whole number"),
        ({"grwoth": 1}, "did you mean 'growth'"),
        ({"growth": math.nan}, "growth must be positive"),
        ({"augment": "warp"}, "is for images"),
        ({"augment": lambda x: x[:1]}, "return a tensor of that shape"),
        ({"optimizer": torch.optim.SGD([torch.ones(1)])}, "must be a function that makes"),
        ({"optimizer": torch.optim.SGD, "step_size": 1}, "set it in your own"),
        ({"train": (torch.eye(2), [0, 2])}, "a label is 2, but the model has 2 classes"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gb.certify_by_compression(gb.mlp([2, 2]), **{"train": points(20)} | arguments)


def test_an_augmentation_that_cannot_be_repeated_is_noticed():
    rng = np.random.default_rng(0)
    found = certify(gb.mlp([2, 2]), points(20), rounds=1, augment=lambda x: x + rng.normal())
    assert "nobody can repeat this run" in found.notes[-1]


def test_the_network_that_is_returned_is_the_one_that_was_certified(tmp_path):
    class Following(nn.Sequential):
        def __init__(self):
            super().__init__(*gb.mlp([2, 16, 2]))
            self.register_buffer("centre", torch.zeros(2), persistent=False)

        def forward(self, x):
            if self.training:
                self.centre.lerp_(x.mean(0), 0.1)
            return super().forward(x - self.centre)

    run, train = partial(certify, Following(), start="given"), points(300, flip=0.15)
    found = run(train, checkpoint=tmp_path / "run")
    assert found.rounds < found.path[-1, 0]
    wrong = (found.model(train.x).argmax(1) != train.y).nonzero()[:, 0]
    assert torch.isin(wrong, found.compression).all()
    replay = run(train[found.compression], rounds=found.rounds)
    for other in (replay, run(train, checkpoint=tmp_path / "run")):
        assert other.model(train.x).equal(found.model(train.x))


class Dropping(nn.Linear):
    def __init__(self, rate, after=0):
        super().__init__(2, 2)
        self.rate, self.after, self.steps = rate, after, 0

    def forward(self, x):
        self.steps += self.training and self.after > 0
        rate = self.rate if self.steps >= self.after else 0
        return super().forward(nn.functional.dropout(x, rate, self.training))


def test_a_checkpoint_never_resumes_into_a_model_that_trains_otherwise(tmp_path):
    run = partial(certify, train=points(50), rounds=2, checkpoint=tmp_path / "run")
    run(Dropping(0.8, after=10**6))
    with pytest.raises(ValueError, match=r"checkpoint .* is of a run with another model"):
        run(Dropping(0.1, after=10**6))


def decaying(parameters):
    optimizer = torch.optim.SGD(parameters, lr=0.5)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    return optimizer


@pytest.mark.parametrize(("after", "optimizer"), [(8, None), (0, decaying)])
def test_a_count_that_no_checkpoint_holds_does_not_restart(after, optimizer, tmp_path, monkeypatch):
    def stop(line):
        if line.startswith("round 3"):
            raise KeyboardInterrupt

    model, own = Dropping(0.5, after), {"rounds": 5, "effort": 2, "optimizer": optimizer}
    run = partial(gb.certify_by_compression, model, points(80), **own)
    monkeypatch.setattr(rounds, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "run", log=stop)
    assert same_weights(run(checkpoint=tmp_path / "run").model, run().model)


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_a_gpu_s_kernels_are_repeatable_inside_the_guard_alone(precision, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", precision)
    with compression._repeatable_kernels(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert torch.are_deterministic_algorithms_enabled()
    assert torch.backends.fp32_precision == precision
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("container", ["whole", "split", "rescaled part", "torch"])
def test_the_tuned_family_is_paid_for_in_any_container(container):
    data = gb.load_dataset("mnist-5k")
    part = data.train[100:160]
    train = {
        "whole": replace(data, train=part, test=part[:0]),
        "split": part,
        "rescaled part": (part.x.numpy() * 2 - 1, part.y.tolist()),
        "torch": torch.utils.data.TensorDataset(part.x.view(-1, 28, 28), part.y),
    }[container]
    assert certify(gb.mlp([784, 10]), train, rounds=1).delta == 0.035 / FAMILY_SIZE
    assert certify(gb.mlp([784, 10]), (torch.rand(60, 784), part.y), rounds=1).delta == 0.035


def write_table(path):
    train = points(300)
    rows = (
        f"{1000 * a + 5e4},{b / 100},{'yn'[y]}"
        for (a, b), y in zip(train.x.tolist(), train.y.tolist(), strict=True)
    )
    path.write_text("\n".join(["income,rate,label", *rows]))


def test_the_command_certifies_a_raw_table_and_saves_what_measure_reads(genbounds, tmp_path):
    write_table(tmp_path / "t.csv")
    code, out, err = genbounds("certify --method compression --data t.csv --save net.pt --json")
    found = json.loads(out)
    assert (code, found["n"], found["settings"]["network"]) == (0, 300, "table-128")
    assert "round 1: 2 picked" in err
    bound = compression_bound(k=found["compression_size"], m=300, delta=found["delta"])
    assert found["certificate"] == float(bound) < 0.35
    assert (found["test_error"], found["start"]) == (None, "fresh")
    flipped = (points(300).y != points(300, flip=0).y).nonzero()[:, 0].tolist()
    assert len(set(flipped) & set(found["suspects"])) > len(flipped) / 2

    line = "measure --weights net.pt --model net.pt.py:network --data t.csv --hessian-examples 0"
    report = json.loads(genbounds(f"{line} --json")[1])
    assert any("--method compression" in note for note in report["notes"])
    assert report["train"]["error"] < 0.2


def test_saving_replaces_its_own_constructor_and_no_other_file(genbounds, tmp_path):
    write_table(tmp_path / "t.csv")
    line = "certify --method compression --data t.csv --set rounds=1 --save net"
    assert genbounds(line)[0] == genbounds(f"{line} --set seed=1")[0] == 0
    edited = (tmp_path / "net.py").read_text() + "# mine\n"
    (tmp_path / "net.py").write_text(edited)
    code, out, err = genbounds(line)
    assert (code, out, "net.py" in err) == (2, "", True)
    assert (tmp_path / "net.py").read_text() == edited


@pytest.mark.parametrize("method", ["compression", "pac-bayes --set hidden=32"])
def test_a_table_of_categories_is_certified(genbounds, tmp_path, method):
    rng = np.random.default_rng(0)
    jobs, ages = rng.choice(["cook", "pilot", "nurse", "?"], 1000), rng.normal(size=1000)
    rows = (f"{a:.5f},{job},{job in ('cook', '?')}" for a, job in zip(ages, jobs, strict=True))
    (tmp_path / "t.csv").write_text("\n".join(["age,job,label", *rows]))
    line = f"certify --data t.csv --json --repeats independent --method {method}"
    assert json.loads(genbounds(line)[1])["certificate"] < 0.3


def test_the_command_takes_a_user_s_code_and_pays_for_the_family_on_named_data(genbounds, tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "def net():\n    print('hello')\n    return torch.nn.Linear(784, 10)\n"
        "def sgd(parameters):\n    return torch.optim.SGD(parameters, lr=0.1)\n"
        "def dim(x):\n    return 0.9 * x\n"
    )
    own = "--model own.py:net --set optimizer=own.py:sgd --set augment=own.py:dim --set rounds=2"
    found = json.loads(genbounds(f"certify --method compression {own} --json")[1])
    assert (found["settings"]["optimizer"], found["settings"]["augment"]) == ("SGD", "own")
    assert found["delta"] == 0.035 / FAMILY_SIZE


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--save net.pt", "--save is for --method compression"),
        ("--method compression --prior learnt", "--prior is for --method pac-bayes"),
        ("--method compression --set network=resnet", "network must be"),
        ("--method compression --set optimizer=sgd", "optimizer must be FILE.py:FUNCTION"),
        ("--method compression --set efort=2", "did you mean 'effort'"),
    ],
)
def test_the_command_names_a_bad_option(genbounds, line, message):
    code, _, err = genbounds(f"certify {line}")
    assert (code, message in err) == (2, True)


def test_the_rounds_are_not_logged_where_progress_is_turned_off(genbounds, tmp_path, monkeypatch):
    write_table(tmp_path / "t.csv")
    monkeypatch.setenv("TQDM_DISABLE", "1")
    code, _, err = genbounds("certify --method compression --data t.csv --set rounds=1")
    assert (code, err) == (0, "")
