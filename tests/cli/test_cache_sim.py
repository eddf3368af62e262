import numpy as np
import pytest

from esker.errors import EskerError
from esker.experts import CachePolicySpec
from esker.experts.trace import read_trace
from esker_conformance import tiny
from tests.api.rig import card_backend, model_file, plugin, save
from tests.cli.shell import ON_CPU, esker

ROUTES = np.array([[[0, 1], [2, 3]], [[0, 2], [2, 3]], [[3, 0], [1, 2]]], np.uint16)
VERSION_1 = {
    "esker_routing_trace": 1,
    "routes": ROUTES,
    "experts": [4, 4],
    "expert_bytes": [1024, 1024],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(model_file(), tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("The experts of a model take turns. " * 6)
    return tmp_path / "text.txt"


@pytest.fixture
def trace(tmp_path):
    np.savez_compressed(tmp_path / "trace.npz", **VERSION_1)
    return tmp_path / "trace.npz"


def test_a_recorded_trace_replays_to_the_same_report(model, text, tmp_path):
    path, shown = tmp_path / "routes", ("--size", "40%", "--json")
    reading = ("cache-sim", model, "--text", text, "--text", text, "--record", path)
    report = esker(*reading, *ON_CPU, "--chunk", 64, *shown).report
    assert esker("cache-sim", path, *shown).report == report
    routes = read_trace(path).routes
    first, second = np.split(routes, 2)
    assert len(first) > 64 and (first == second).all()
    assert report["routings"] == report["tokens"] * tiny.LAYERS * tiny.TOP_K == routes.size
    assert report["caches"][0]["policies"].keys() == {"frequency", "lru", "fixed"}
    with card_backend():
        on_card = ("--backend", "card", "--threads", 1, "--expert-cache", "30%", "--chunk", 64)
        assert esker(*reading, *on_card, *shown).report == report


def test_no_cache_hits_nothing_and_a_whole_one_everything(trace):
    report = esker("cache-sim", trace, "--size", "100%", "--size", "0%", "--json").report
    for cache, hits in zip(report["caches"], (0, ROUTES.size), strict=True):
        assert {each["hit"] for each in (*cache["policies"].values(), cache["oracle"])} == {hits}


def test_kept_sets_the_road_of_the_misses(trace):
    def counts(kept):
        words = ("--policy", "lru", "--size", "50%", "--kept", kept, "--json")
        return esker("cache-sim", trace, *words).report["caches"][0]["policies"]["lru"]

    assert counts("0%")["copied"] == 0 < counts("0%")["cpu"]
    assert counts("100%")["cpu"] == 0 < counts("100%")["copied"]


def test_a_plugins_policy_is_driven_and_plotted(trace):
    class Clairvoyant:
        def __init__(self, experts):
            self.scores = np.isin(np.arange(experts), (0, 6)).astype(np.float32)

        def observe(self, routes):
            seen.extend(routes.tolist())

    seen = []
    with plugin(esker_cache_policies=lambda: [CachePolicySpec("[b]seer", Clairvoyant)]):
        outcome = esker("cache-sim", trace, "--size", "25%", "--kept", "0%")
    assert seen == [[0, 1, 6, 7], [0, 2, 6, 7]]
    bars = {name: line for line in outcome.stdout.splitlines() for name in line.split()}
    assert "50.0%" in bars["[b]seer"] and "25.0%" in bars["fixed"]
    assert len(bars["[b]seer"].split()[-1]) > 1.8 * len(bars["fixed"].split()[-1])


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"esker_routing_trace": 2, "routes": None}, "version 2"),
        ({"esker_routing_trace": None}, "no routing trace"),
        ({"esker_routing_trace": [1, 1]}, "damaged"),
        ({"experts": None}, "damaged"),
        ({"experts": [4, 3]}, "do not exist"),
        ({"experts": [4]}, "do not fit"),
        ({"experts": [4, 1 << 40]}, "impossible"),
        ({"expert_bytes": [0, 1]}, "impossible"),
        ({"routes": ROUTES.astype(int) - 1}, "do not exist"),
        ({"routes": ROUTES * 0}, "twice"),
        ({"routes": ROUTES[:0]}, "empty"),
        ({"routes": ROUTES / 2}, "whole numbers"),
        ({"routes": ROUTES.astype(object)}, "damaged"),
    ],
)
def test_a_foreign_newer_or_senseless_trace_gets_one_line(trace, change, phrase):
    np.savez(trace, **{k: v for k, v in (VERSION_1 | change).items() if v is not None})
    esker("cache-sim", trace).assert_refused(trace.name, phrase)


def test_a_damaged_byte_is_refused_or_harmless(trace):
    whole, refused = trace.read_bytes(), 0
    for at in range(0, len(whole), 3):
        trace.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            read = read_trace(trace)
        except EskerError:
            refused += 1
        else:
            assert all(np.array_equal(v, VERSION_1[name]) for name, v in vars(read).items())
    assert refused > len(whole) / 6
    trace.write_bytes(whole[:-30])
    esker("cache-sim", trace).assert_refused("cut short")


def test_mistakes_get_one_line_and_lose_nothing(model, text, trace, tmp_path):
    before = text.read_bytes(), trace.read_bytes()
    reading = (model, *ON_CPU, "--text", text)
    for words, phrase in [
        ((), "nothing to replay"),
        ((model,), "--text"),
        ((tmp_path / "absent",), "No such file"),
        ((trace, "--size", "0.5"), "25%"),
        ((trace, "--kept", "nan%"), "--kept"),
        ((trace, "--policy", "magic"), "lru"),
        ((trace, "--expert-cache", "10%"), "--expert-cache"),
        ((trace, "--record", trace), "--record"),
        ((*reading, "--tokens", text), "one kind"),
        ((*reading, "--record", text), "another name"),
        ((*reading, "--record", text / "trace"), "writable"),
        ((*reading, "--record", trace, "--context", 64), "--context"),
    ]:
        esker("cache-sim", *words).assert_refused(phrase)
    assert (text.read_bytes(), trace.read_bytes()) == before
    assert sorted(tmp_path.iterdir()) == [text, trace]
