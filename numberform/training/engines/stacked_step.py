"""One training step of a stack of seeds, as a pure function that torch traces and compiles."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from numberform.models.optimiser import CLIP_EPSILON
from numberform.training.engines.eager import EagerModel
from numberform.training.engines.stackable import StackableMode

Step = Callable[..., Sequence[Tensor]]
COMPILER_OPTIONS: dict[str, Any] = {
    # Neither timing nor the number of threads may choose the order of a sum.
    "deterministic": True,
    "cpp.threads": 1,
    "size_asserts": False,
    "cpp.vec_isa_ok": True,  # otherwise it builds a test program for each instruction set
}
COMPILE_THREADS = 4
_compiled_steps: dict[str, Step] = {}  # by source code and input types


class StackedStep:
    """The step of `model`'s module, whose `trained` parameters are the rows of one matrix.

    Its arguments are AdamW's factors, the batch, that matrix, AdamW's two moments, and the
    buffers and remaining parameters. All have the model as their first axis.
    """

    def __init__(self, model: EagerModel, trained: Sequence[str], updates: bool) -> None:
        self.model, self.updates = model, updates
        parameters = dict(model.module.named_parameters())
        self.shapes = {name: parameters[name].shape for name in trained}
        self.buffer_names = [name for name, _ in model.module.named_buffers()]
        self.other_names = self.buffer_names + [name for name in parameters if name not in trained]

    def split_row(self, row: Tensor) -> dict[str, Tensor]:
        """Return each trained parameter as a view of one model's row."""
        parts = row.split([shape.numel() for shape in self.shapes.values()])
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: part.view(shape) for (name, shape), part in pairs}

    def _compute_loss(self, row: Tensor, others: list[Tensor], x: Tensor, y: Tensor) -> Any:
        config, module = self.model.config, self.model.module
        tensors = self.split_row(row) | dict(zip(self.other_names, others, strict=True))
        tensors |= {name: tensors[name].clone() for name in self.buffer_names}
        logits = config.forward(lambda *inputs: functional_call(module, tensors, inputs), x.clone())
        loss = config.criterion(logits, y.clone()).squeeze()
        return loss, (loss, [tensors[name] for name in self.buffer_names])

    def compute(
        self, factors: Tensor, x: Tensor, y: Tensor, weights: Tensor, mean: Tensor, square: Tensor,
        *others: Tensor,
    ) -> Sequence[Tensor]:  # fmt: skip
        """Return the losses, the gradient, the next weights and moments, and the next buffers.

        torch.optim has no AdamW with a rate and a clipping norm for each model. No argument is
        updated in place, since torch's compiler can fail on that after clipping.
        """
        with StackableMode(), sdpa_kernel(SDPBackend.MATH), self.model.use_device():
            compute_gradients = vmap(grad(self._compute_loss, has_aux=True))
            gradient, (losses, buffers) = compute_gradients(weights, list(others), x, y)
        if not self.updates:
            return losses, gradient, weights, mean, square, *buffers
        adam, clipped = self.model.config.optimiser, gradient
        if adam.clip:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            clipped = gradient * (adam.clip / (norm + CLIP_EPSILON)).clamp(max=1)
        decay, step_size, bias_correction = factors.split(1, 1)
        mean = mean.lerp(clipped, 1 - adam.betas[0])
        square = square.lerp(clipped * clipped, 1 - adam.betas[1])
        denominator = square.sqrt() * bias_correction + adam.eps
        weights = weights * decay - mean * step_size / denominator
        return losses, gradient, weights, mean, square, *buffers

    def trace_graph(self, arguments: Sequence[Tensor]) -> torch.fx.GraphModule:
        """Unlike `vmap(grad(...))` itself, a graph of operators is cached on disk once compiled."""
        graph = make_fx(lambda *tensors: self.compute(*tensors))(*arguments)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        return graph


def compile_step(graph: torch.fx.GraphModule, arguments: Sequence[Tensor], required: bool) -> Step:
    """Compile `graph`, once in each process. Unless `required`, a failure only costs speed."""
    input_types = [(each.shape, each.dtype, each.device) for each in arguments]
    key = repr([graph.code, input_types, required])
    if key in _compiled_steps:
        return _compiled_steps[key]
    # C++ files compile on threads, but a GPU's kernels would start a pool of processes.
    options = COMPILER_OPTIONS | {"compile_threads": COMPILE_THREADS if arguments[0].is_cpu else 1}
    try:
        step = torch.compile(graph.forward, fullgraph=True, dynamic=False, options=options)
        step(*arguments)
    except Exception as error:  # a missing or failing C++ compiler has no one exception type
        if required:
            raise
        cause = str(error).strip().partition("\n")[0]
        print(f"numberform: training more slowly, uncompiled: {cause}", file=sys.stderr)
        step = graph.forward
    if not graph.graph.find_nodes(op="get_attr"):  # the key does not cover constant tensors
        _compiled_steps[key] = step
    return step
