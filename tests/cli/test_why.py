"""`kvstore why`, with stand-ins for the servers. The served tests run it against real ones."""

import contextlib
import ctypes
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from kvstore_cli.common.namespaces import Known
from kvstore_cli.engines import page_keys
from kvstore_cli.main import app
from kvstore_cli.why.remedies import with_node_trouble
from kvstore_cli.why.server import Running
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from kvstore_proto.pages.names import short_id
from tests.support.cluster import Cluster
from tests.support.pages import chain, put

PROMPT = list(range(8 * 64 + 1))
KV, WINDOW = Part("kv"), Part("swa")
VLLM_TRAITS = {"vllm": "1", "hash_tokens": "64", "hash_algorithm": "sha256"}


def sglang_namespace(label, **traits):
    return Namespace(label, {"sglang": "1", **traits}, 64)


def id_of(namespace):
    return short_id(namespace.encoded)


OLD, NEW = (sglang_namespace("model", weights=weights) for weights in ("old", "new"))
OTHER, HYBRID = sglang_namespace("other"), sglang_namespace("hybrid")
OF_VLLM = Namespace("model", VLLM_TRAITS, 64)


class StandIn(HTTPServer):
    """Answers each of its `routes`, and 404 to the rest."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = self.server.routes.get(self.path)
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url, self.routes = f"http://127.0.0.1:{self.server_port}", {}

    def as_sglang(self, extra=None, **info):
        """Like SGLang, it shows its extra config only on the admin's route."""
        info = {
            "max_total_num_tokens": 1,
            "port": self.server_port,
            "model_path": "/models/model",
            "hicache_storage_backend": "kvstore",
            "hicache_storage_backend_extra_config": "<redacted>",
        } | info
        self.routes = {"/server_info": info, "/tokenize": {"tokens": PROMPT}}
        if extra is not None:
            self.routes["/hicache/storage-backend"] = {"hicache_storage_backend_extra_config": json.dumps(extra)}
        return "--url", self.url

    def as_vllm(self, engine_name, access_mode="readwrite", has_metrics=True):
        labels = f'engine_name="{engine_name}",access_mode="{access_mode}",meta_service_url="tcp://its-own:5000"'
        metrics = "vllm:cache_config_info 1\n" + (f"vllm:kvstore_info{{{labels}}} 1\n" if engine_name else "")
        self.routes = {
            "/version": {"version": "1"},
            "/metrics": metrics if has_metrics else "",
            "/v1/models": {"data": [{"id": "model", "root": "/models/model"}]},
        }
        return "--url", self.url


@pytest.fixture(scope="module")
def server():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def write(session, namespace, pages, part=KV, tokens=PROMPT):
    keys, memory = page_keys(tokens, namespace, None, None)[pages], ctypes.create_string_buffer(8)
    assert all(
        session.write(namespace, [Batch(part, keys, [ctypes.addressof(memory)] * len(keys), [8] * len(keys))])[0]
    )


@pytest.fixture(scope="module")
def fleet(server):
    """The stand-in's own namespace has five pages of the prompt. A dead one and another model's have all eight."""
    engines = {
        f"{socket.gethostname()}:{server.server_port}": NEW,
        "elsewhere:1": OTHER,
        "off:2": None,
        "fresh:3": sglang_namespace("model", weights="fresh"),
        "vLLM on here id 1": OF_VLLM,
    }
    with Cluster().start("8MB", namespace_quotas="capped=64KB") as cluster:
        for name, namespace in engines.items():
            cluster.session = cluster.enter_context(contextlib.closing(Session(cluster.settings, name, 0)))
            cluster.session.announce(namespace)
        for namespace, pages in [(OLD, 8), (OTHER, 8), (NEW, 5), (OF_VLLM, 2)]:
            write(cluster.session, namespace, slice(pages))
        cluster.await_stats(lambda stats: sum(bool(engine["namespace_id"]) for engine in stats["engines"]) == 4)
        yield cluster
        assert not cluster.tracebacks()


@pytest.fixture
def why(fleet):
    """Runs in this process, which is quicker. It returns the text and the JSON."""

    def why(*flags, tokens=PROMPT):
        command = ["why", "--meta-service-url", fleet.url, *(("--tokens", str(tokens)) if tokens else ()), *flags]
        text, as_json = (CliRunner().invoke(app, command + more, catch_exceptions=False) for more in ([], ["--json"]))
        assert text.exit_code == as_json.exit_code == 0
        return text.stdout, json.loads(as_json.stdout)

    return why


def ids_in(answer):
    return [entry["id"] for entry in answer["namespaces"]]


@pytest.mark.parametrize(("flags", "tokens"), [((), PROMPT), (("--prompt", "text"), None)])
def test_it_answers_about_the_server_though_others_have_more_of_the_prompt(why, server, flags, tokens):
    text, answer = why(*server.as_sglang(), *flags, tokens=tokens)
    assert text.startswith(f"SGLang at {server.url} uses model ({id_of(NEW)}).\n\nmodel ({id_of(NEW)}): 5 of 8 pages")
    assert (answer["server"]["state"], ids_in(answer)) == ("found", [id_of(NEW)])
    assert "weights is new here and old there" in text and "would hit" not in text


def test_vllm_is_found_by_the_name_in_its_metrics(why, server):
    _, answer = why(*server.as_vllm("vLLM on here id 1"))
    assert (answer["server"]["state"], ids_in(answer)) == ("found", [id_of(OF_VLLM)])


def test_a_server_that_cannot_hit_is_told_so_and_no_namespace_is_passed_off_as_its_own(why, server):
    def check(flags, state, words):
        text, answer = why(*flags)
        assert answer["server"]["state"] == state and "pages stored" not in text
        assert answer["namespaces"][0]["stored_pages"]  # A script may use the server only to tokenize.
        assert words in text and answer["server"]["remedy"] in text

    check(server.as_sglang(port=9, hicache_storage_backend=None), "not_attached", "--hicache-storage-backend kvstore")
    check(server.as_sglang(port=9, hicache_storage_backend="file"), "not_attached", "shows no kvstore attached")
    check(server.as_vllm(None), "not_attached", "--kv-transfer-config")
    check(server.as_sglang(port=9), "not_in_cluster", "does not report to the cluster")
    check(server.as_vllm("vLLM on here id 2"), "not_in_cluster", "Its own is tcp://its-own:5000")
    check(server.as_sglang({"engine_name": "off:2"}), "storage_off", "kvstore is OFF")
    check(server.as_sglang(dist_init_addr="fresh:3"), "unused", "nothing has been asked")


def test_a_backend_that_was_attached_at_run_time_is_found_without_the_admin_key(why, server):
    assert why(*server.as_sglang(hicache_storage_backend=None))[1]["server"]["state"] == "found"


def test_where_it_is_unsure_it_says_so_and_puts_that_models_live_namespace_first(why, server):
    text, answer = why(*server.as_sglang({"engine_name": "elsewhere:1"}))  # That one serves another model.
    assert text.startswith("It is not certain") and ids_in(answer) == [id_of(NEW), id_of(OLD)]
    text, answer = why(*server.as_vllm(None, has_metrics=False))
    assert "--disable-log-stats" in text and (answer["server"]["state"], ids_in(answer)) == ("unsure", [id_of(OF_VLLM)])
    server.routes = {}  # A router describes no server.
    assert why("--url", server.url)[1]["server"]["state"] == "unsure"


def test_a_namespace_that_the_server_does_not_use_comes_second_with_a_warning(why, server):
    text, answer = why(*server.as_sglang(), "--namespace", id_of(OLD))
    assert ids_in(answer) == [id_of(NEW), id_of(OLD)]
    assert f"does not use, so none of it can hit there:\nmodel ({id_of(OLD)})" in text
    assert ids_in(why(*server.as_sglang(), "--namespace", "model")[1]) == [id_of(NEW)]


def test_with_no_server_namespaces_in_use_come_first_and_the_rest_are_marked(why):
    text, answer = why()
    assert ids_in(answer)[:4] == list(map(id_of, (OTHER, NEW, OF_VLLM, OLD))) and answer["server"] is None
    assert [entry["in_use"] for entry in answer["namespaces"][:4]] == [True, True, True, False]
    assert text.index(f"model ({id_of(OLD)}): ") < text.index("No running engine uses this namespace")


@pytest.mark.parametrize("engine", [{"protocol_version": 2}, {"protocol_version": 1, "namespace_id": None}])
def test_no_namespace_is_called_unused_while_an_older_engine_or_service_does_not_say(engine):
    assert Running.of({"engines": [{"name": "old", "ranks": 1, **engine}]}).uses(Known("a", OLD, 1, 0)) is None


def test_a_process_with_two_clients_has_neither_namespace_called_unused(why, fleet):
    for label in ("first", "second"):
        put(fleet.client(label), ["of both"])
    fleet.await_stats(lambda stats: any(len(engine["namespace_ids"]) >= 2 for engine in stats["engines"]))
    _, answer = why("of both", tokens=None)
    in_use = [entry["in_use"] for entry in answer["namespaces"] if entry["stored_pages"]]
    assert in_use == [True, True]


def test_token_ids_are_answered_while_their_server_is_down(why, fleet):
    answer = why("--url", f"http://127.0.0.1:{fleet.reserve_port()}")[1]
    assert answer["server"] is None and ids_in(answer) == ids_in(why()[1])


def test_never_written_hints_at_the_flags_that_were_not_given(why, server):
    text, answer = why(*server.as_sglang(), "--prompt", "text", "--extra-key", "key", tokens=None)
    assert "add --chat" in text and "--cache-salt" in text and "--extra-key" not in text
    assert all(remedy in text for remedy in answer["namespaces"][0]["remedies"])
    text, _ = why(*server.as_sglang(), "--cache-salt", "salt")
    assert "--extra-key" in text and "--cache-salt" not in text and "--chat" not in text


def test_never_written_names_the_setting_that_holds_back_writes(why, server):
    unseen = PROMPT[::-1]
    assert "write_back, so it" in why(*server.as_sglang(hicache_write_policy="write_back"), tokens=unseen)[0]
    assert "write policy" not in why(*server.as_sglang(hicache_write_policy="write_through"), tokens=unseen)[0]
    assert "access_mode is read" in why(*server.as_vllm("vLLM on here id 1", "read"), tokens=unseen)[0]


@pytest.mark.parametrize(
    ("tokens", "extra", "words"),
    [
        (257, None, "All of it would hit"),
        (256, None, "192 tokens is under SGLang's prefetch_threshold of 256, unless"),
        (256, {"prefetch_threshold": 64}, "All of it would hit"),
        (257, {"prefetch_threshold": 1024}, "256 tokens is under SGLang's prefetch_threshold of 1,024."),
        (64, {"prefetch_threshold": 1}, "always computes"),
    ],
)
def test_a_stored_prefix_that_sglang_would_pass_up_is_not_called_a_hit(why, server, tokens, extra, words):
    text, answer = why(*server.as_sglang(extra), tokens=PROMPT[:tokens])
    assert words in text and ("would hit" in text) == (answer["namespaces"][0]["passed_up"] is None)


def test_a_vllm_that_only_writes_gets_no_hit(why, server):
    text, _ = why(*server.as_vllm("vLLM on here id 1", "write"), tokens=PROMPT[:129])
    assert "its access_mode is write" in text and "would hit" not in text


def test_a_quotas_eviction_names_the_quota(why, fleet):
    client = fleet.client("capped")
    for name in range(8):
        put(client, chain(name, 8))
    fleet.await_stats(
        lambda stats: next(each for each in stats["namespaces"] if each["label"] == "capped")["pages"] < 17
    )
    texts = [why(*chain(name, 8), "--namespace", "capped", tokens=None)[0] for name in range(8)]
    assert any("within its quota.\n" in text and "namespace_quotas" in text for text in texts)


def test_a_hybrid_model_lacks_only_its_window_and_only_at_the_end(why, fleet):
    tokens, session = [7] * len(PROMPT), fleet.session
    write(session, HYBRID, slice(6), KV, tokens)
    session.lookup(HYBRID, page_keys(tokens, HYBRID, None, None), [KV], [WINDOW])
    text, answer = why("--namespace", "hybrid", tokens=tokens)
    assert "stored for 6 pages" in text and "page 6 has none.\n  Page 7 was never written" in text
    assert "lacks a part" not in text and "a prompt of its own" in text
    stop = answer["namespaces"][0]["stop"]
    assert (stop["page"], stop["reason"], stop["end"]["page"]) == (0, "incomplete", 5)

    write(session, HYBRID, slice(5, 6), WINDOW, tokens)
    assert "It stops at page 7, which was never written" in why("--namespace", "hybrid", tokens=tokens)[0]


def test_a_bad_link_or_a_node_that_is_not_back_changes_the_answer():
    stats = {"nodes": [{"name": "far", "unreachable_from": ["near"]}], "lost_nodes": [{"name": "gone"}]}
    answer = {"nodes": {"far": 1}, "stop": {"node": "gone"}, "remedies": ["Use a keeper."]}
    cut_off, other = (with_node_trouble(answer, stats, engine) for engine in ("near", "other"))
    assert (cut_off["unreachable_nodes"], other["unreachable_nodes"]) == (["far"], [])
    assert "mend the link" in cut_off["remedies"][0] and cut_off["remedies"][1:] == other["remedies"]
    assert [remedy[:21] for remedy in other["remedies"]] == ["Start node gone again"]
