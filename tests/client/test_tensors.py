"""`Client` with real torch tensors."""

import re

import pytest

from kvstore_client.arguments import batch_of_pages
from tests.sglang_rig import HOW_TO_RUN
from tests.support import CHECKOUT, needs
from tests.support.engines import python_path

pytestmark = [pytest.mark.sglang, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def torch():
    try:
        import torch
    except ImportError:
        needs(False, HOW_TO_RUN)
    return torch


@pytest.fixture
def client(shared_cluster, request):
    with shared_cluster.client(request.node.name) as client:
        yield client


def test_tensors_of_every_dtype_are_their_bytes(torch, client):
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    assert {torch.bfloat16, torch.float8_e4m3fn, torch.bool} < dtypes
    for dtype in (dtype for dtype in dtypes if not str(dtype).startswith("torch.q")):
        source, target = torch.arange(64, dtype=torch.uint8), torch.zeros(64, dtype=torch.uint8)
        keys, plain = [str(dtype)], bytearray(64)
        assert client.put(keys, [source.view(dtype).view(2, -1)]) == [True]
        assert client.get(keys * 2, [target.view(dtype), plain]) == [True] * 2
        assert target.equal(source) and plain == bytes(range(64))


def test_tensors_of_every_kind_are_filled_in_place(torch, client):
    def kinds(value):
        def full(*shape):
            return torch.full(shape, value)

        with torch.inference_mode():
            inferred = full(3)
        return {
            "0-d": full(),
            "requires grad": full(3).requires_grad_(),
            "computed": full(3).requires_grad_() * 2,
            "parameter": torch.nn.Parameter(full(3)),
            "inference": inferred,
            "shared": full(3).share_memory_(),
            "one element of a column": full(3, 3)[1:2, 1],
            "quantized": torch.quantize_per_tensor(full(3), 0.5, 0, torch.qint8),
        }

    sources, targets = kinds(3.0), kinds(0.0)
    assert all(client.put(list(sources), list(sources.values())) + client.get(list(targets), list(targets.values())))
    assert [name for name in sources if not targets[name].equal(sources[name])] == []


def test_a_view_is_not_copied_and_its_neighbours_are_left_alone(torch, client):
    source, target = torch.arange(12).view(4, 3), torch.zeros(4, 3, dtype=torch.int64)
    assert list(batch_of_pages(["k"], [source[2]], writable=False)[0].addresses) == [source[2].data_ptr()]
    assert client.put(list("abcd"), source) == [True] * 4
    assert client.get(["c"], [[target[1, :1], torch.empty(0), target[1, 1:]]]) == [True]
    assert target.tolist() == [[0, 0, 0], [6, 7, 8], [0, 0, 0], [0, 0, 0]]
    target.resize_(1000)


def test_a_get_into_a_lazy_clone_leaves_its_original_alone(torch, client):
    original = torch.zeros(4)
    clone = torch._lazy_clone(original)
    assert client.put(["k"], [torch.ones(4)]) == client.get(["k"], [clone]) == [True]
    assert clone.all() and not original.any()


def test_a_tensor_that_nothing_else_holds_lives_through_the_call(torch, client):
    class MadeOnDemand:
        def __len__(self):
            return 8

        def __iter__(self):
            return (torch.full((1 << 18,), index, dtype=torch.uint8) for index in range(8))

    keys, pages = list("abcdefgh"), [bytearray(1 << 18) for _ in range(8)]
    assert all(client.put(keys, MadeOnDemand()) + client.get(keys, pages))
    assert pages == [bytes([index]) * (1 << 18) for index in range(8)]


def test_a_tensor_whose_memory_is_not_its_values_is_named(torch, client):
    freed, shrunk = torch.ones(8)[2:], torch.ones(8)
    freed.untyped_storage().resize_(0), shrunk.untyped_storage().resize_(4)
    complex_one = torch.ones(1, dtype=torch.complex64)
    wrong = [
        (torch.ones(2, 3).T, r"not contiguous: pass tensor.contiguous\(\)"),
        (torch.ones(1).expand(4), "not contiguous"),
        (torch.ones(2, device="meta"), "on the device meta"),
        (torch.ones(2).to_sparse(), "sparse_coo: pass tensor.to_dense"),
        (torch.ones(2, 2).to_sparse_csr(), "sparse_csr"),
        (torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), "nested"),
        (complex_one.conj(), "conjugate view.*resolve_conj"),
        (complex_one.conj().imag, "negated view.*resolve_neg"),
        (freed, "not all in memory"),
        (shrunk, "not all in memory"),
        (torch.nn.UninitializedParameter(), "not all in memory"),
        (torch.masked.masked_tensor(torch.ones(2), torch.ones(2).bool()), "not all in memory"),
        (torch.quantize_per_tensor(torch.ones(8), 0.5, 0, torch.quint4x2), "not all in memory"),
    ]
    for call in (client.put, client.get):
        for tensor, words in wrong:
            with pytest.raises(TypeError, match=rf"^pages\[1\] is .*{words}"):
                call(["a", "b"], [torch.ones(2), tensor])
        with pytest.raises(ValueError, match=r"^pages\[0\] has 0 bytes"):
            call(["a"], [torch.empty(0, 3)])


def test_the_client_never_imports_torch(torch, shared_cluster):
    shared_cluster.run_script(
        """
import contextlib, sys
with contextlib.suppress(TypeError):
    Client(url).put(["k"], [object()])
assert "torch" not in sys.modules
""",
        env={"PYTHONPATH": python_path(CHECKOUT)},
    )


def test_the_example_in_the_reference(torch, shared_cluster):
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/client.md").read_text(), re.S)
    exec(example.replace('"tcp://127.0.0.1:5000"', f"{shared_cluster.url!r}, lookup_timeout_s=10"), {})
