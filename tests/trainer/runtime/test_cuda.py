"""CUDA as far as it can be tried without a GPU: fake tensors have a device and a type, and obey CUDA's autocast."""

from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from corpusmill.trainer.families import list_family_names
from corpusmill.trainer.nn.losses import compute_vocabulary_loss
from corpusmill.trainer.objectives import MEMORY
from support.families import build_micro_job

pytestmark = [
    pytest.mark.usefixtures("few_measured_rows"),
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch knows nothing of CUDA"),
]


class StrictAssignment(TorchDispatchMode):
    """A real `index_put_` refuses values of another type, and a fake one does not."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function is torch.ops.aten.index_put_.default:
            assert arguments[0].dtype == arguments[2].dtype
        return function(*arguments, **keywords or {})


@pytest.fixture
def cuda_autocast():
    """`torch.autocast` would switch itself off."""
    dtype = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    torch.set_autocast_enabled("cuda", True)
    yield
    torch.set_autocast_enabled("cuda", False)
    torch.set_autocast_dtype("cuda", dtype)


def create_cuda_like(tensors):
    return {name: torch.empty(item.shape, dtype=item.dtype, device="cuda") for name, item in tensors.items()}


@pytest.mark.parametrize("name", sorted({*list_family_names()} - {"gptsan"}))  # its experts' shapes depend on values
def test_losses_keep_device_and_dtype_under_cuda_autocast(name, annotated, cuda_autocast):
    job = build_micro_job(name, annotated, steps=10, model={"layers": 1, "length": 4 if name == "elmo" else 24})
    objective, model = job.objective, job.build_model().requires_grad_(False)
    batch = objective.build_batch(job.reader, 7, [0, 1]) | {MEMORY: torch.zeros(2, *objective.get_memory_shape() or ())}
    with FakeTensorMode(allow_non_fake_inputs=True), StrictAssignment():
        model.load_state_dict(create_cuda_like(model.state_dict()), assign=True)
        losses = objective.compute_losses(model, create_cuda_like(batch))
    assert {(losses[term].device.type, losses[term].dtype) for term in objective.terms} == {("cuda", torch.float32)}


def test_vocabulary_loss_is_excluded_from_compilation():
    operations = []

    def backend(graph, _inputs):
        operations.extend(node.target for node in graph.graph.nodes if node.op.startswith("call"))
        return graph

    states, weight, targets = (torch.empty(shape, device="meta") for shape in ((6, 4), (9, 4), (6,)))
    loss = torch.compile(lambda *inputs: compute_vocabulary_loss(*inputs).neg(), backend=backend)
    with mock.patch("torch.is_autocast_enabled", lambda _device: False):  # it knows no meta device
        loss(states, weight.requires_grad_(), targets.long())
    assert operations and set(operations) <= {"flatten", "neg"}
