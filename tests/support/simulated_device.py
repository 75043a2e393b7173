"""An accelerator for machines that have none: its tensors live in main memory but report another device.

Like CUDA, it refuses an operation that mixes its tensors with the CPU's. Like MPS, it has no float64. It also
records what would make a real one slow or inexact. `install` changes PyTorch for good, so call it only in a
process of its own, and before importing the commands of `pib_bench`.
"""

from collections import Counter
from functools import partial

import torch
import transformers
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
# How often each of these has happened: "host read", "attention", "cuDNN attention", "LSTM" and "TF32 LSTM".
events = Counter()

aten = torch.ops.aten
_READS_VALUES = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select}
_TAKES_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_kernels = torch.library.Library("aten", "IMPL")
_fallbacks = torch.library.Library("_", "IMPL")


class DeviceTensor(torch.Tensor):
    """A tensor on the simulated device. Its values are in the CPU tensor `memory`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory):
        if memory.dtype == torch.float64:
            raise TypeError("The simulated device has no float64.")
        layout = {"strides": memory.stride(), "storage_offset": memory.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, memory.shape, dtype=memory.dtype, device=f"{NAME}:0", **layout
        )
        tensor.memory = memory
        return tensor

    def __repr__(self):
        return f"{self.memory} on the simulated device"

    def __deepcopy__(self, memo):
        return DeviceTensor(self.memory.clone()).requires_grad_(self.requires_grad)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        family = operation.overloadpacket
        if family is aten.copy_:
            ends_on_cpu = not isinstance(args[0], cls)
        else:
            _require_one_device(family, args, kwargs)
            ends_on_cpu = kwargs.get("device") == torch.device("cpu")
        if ends_on_cpu or family in _READS_VALUES:
            events["host read"] += 1
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")

        cpu_args, cpu_kwargs = pytree.tree_map_only(cls, lambda tensor: tensor.memory, (args, kwargs))
        output = operation(*cpu_args, **cpu_kwargs)
        if ends_on_cpu:
            return output
        if operation._schema.is_mutable and args and output is cpu_args[0]:
            if torch.Tag.inplace_view in operation.tags:
                args[0].data = cls(output)
            return args[0]
        return pytree.tree_map_only(torch.Tensor, cls, output)


def _require_one_device(family, args, kwargs):
    if family in _TAKES_CPU_INDICES:
        args = (args[0], *args[2:])
    for value in pytree.tree_leaves((args, kwargs)):
        if isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor) and value.dim() > 0:
            raise RuntimeError(f"{family} got tensors on both the CPU and the simulated device.")


def install():
    """Register the device with PyTorch, and make it the one that `device="auto"` chooses."""
    _setup_privateuseone_for_python_backend(NAME)
    backend = getattr(torch, NAME)
    backend.get_amp_supported_dtype = lambda: [torch.bfloat16]
    # Random numbers come from the CPU's generator, so that dropout draws the same masks on both devices.
    backend.get_rng_state = lambda *_: torch.get_rng_state()
    backend.set_rng_state = lambda *_: None
    _register_kernels()
    _register_autocast()
    _patch_moving_and_saving()
    _watch_attention()

    from pib_bench.models import devices

    devices.choose_device = lambda name="auto": torch.device("cpu" if name == "cpu" else f"{NAME}:0")


def _register_kernels():
    """Implement the operations that have no tensor of the device to dispatch on, and the LSTM's cell."""

    def empty(size, dtype=None, **_):
        return DeviceTensor(torch.empty(size, dtype=dtype))

    def empty_strided(size, stride, dtype=None, **_):
        return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))

    def arange(*bounds, dtype=None, **_):
        return DeviceTensor(torch.arange(*bounds, dtype=dtype))

    def copy_from(source, destination, non_blocking=False):
        destination.memory.copy_(source)
        return destination

    def lstm_cell(input_gates, hidden_gates, cell, input_bias, hidden_bias):
        gates = input_gates + input_bias + hidden_gates + hidden_bias
        write, forget, candidate, read = gates.tensor_split(4, dim=1)
        new_cell = torch.sigmoid(forget) * cell + torch.sigmoid(write) * torch.tanh(candidate)
        _record_lstm()
        if new_cell.requires_grad:
            new_cell.register_hook(_record_lstm)
        return torch.sigmoid(read) * torch.tanh(new_cell), new_cell, gates.detach()

    _kernels.impl("empty.memory_format", empty, "PrivateUse1")
    _kernels.impl("empty_strided", empty_strided, "PrivateUse1")
    _kernels.impl("_copy_from", copy_from, "PrivateUse1")
    for overload in ("arange", "arange.start", "arange.start_step"):
        _kernels.impl(overload, arange, "PrivateUse1")
    _kernels.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")


def _register_autocast():
    """Under autocast, run linear layers and attention in bfloat16, and everything else as it is."""

    def in_bfloat16(operation, *args, **kwargs):
        with torch.autocast(NAME, enabled=False):
            args, kwargs = pytree.tree_map_only(torch.Tensor, round_floats, (args, kwargs))
            return operation(*args, **kwargs)

    def round_floats(tensor):
        return tensor.bfloat16() if tensor.is_floating_point() else tensor

    _fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in ("linear", "scaled_dot_product_attention"):
        _kernels.impl(name, partial(in_bfloat16, getattr(aten, name)), "AutocastPrivateUse1")


def _record_lstm(gradient=None):
    events["LSTM"] += 1
    events["TF32 LSTM"] += torch.backends.cudnn.rnn.fp32_precision == "tf32"


def _watch_attention():
    attention = torch.nn.functional.scaled_dot_product_attention

    def watched_attention(query, *args, **kwargs):
        if isinstance(query, DeviceTensor):
            events["attention"] += 1
            events["cuDNN attention"] += torch.backends.cuda.cudnn_sdp_enabled()
        return attention(query, *args, **kwargs)

    torch.nn.functional.scaled_dot_product_attention = watched_attention


def _patch_moving_and_saving():
    """Work around two things that a real device's tensors can do, and a subclass of `Tensor` cannot."""

    def move_in_place(parameter, moved):
        torch._C._swap_tensor_impl(parameter, moved)
        parameter.__class__, parameter.__dict__ = type(moved), vars(moved)

    # On a real device a parameter stays the same object when its module moves.
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.utils.swap_tensors = move_in_place

    save_pretrained = transformers.PreTrainedModel.save_pretrained

    def save_from_cpu(model, folder, **options):
        options.setdefault("state_dict", {name: value.cpu() for name, value in model.state_dict().items()})
        save_pretrained(model, folder, **options)

    # Saving reads the address of each weight's storage.
    transformers.PreTrainedModel.save_pretrained = save_from_cpu
