"""Adapt a PyTorch module or an ONNX file to a function of numpy frames."""

import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from flowkit.errors import InputError, format_list, handle_read_errors, make_unknown_error
from flowkit.io.files import AnyPath

OUTPUT_NAMES = ("flow", "uncertainty", "occlusion", "backward")
"""The keys of a model's output, if that is a dict."""

Precision = Literal["float32", "float16", "bfloat16"]


def wrap_torch_model(
    module: Callable[..., object],
    *,
    input_range: tuple[float, float] | None = None,
    device: str | None = None,
    precision: Precision = "float32",
    forward: Callable[..., Any] | None = None,
) -> TorchModel:
    """Return a PyTorch module as a model for `predict` and `evaluate`.

    The module is called with one N×3×H×W RGB tensor for each frame, in evaluation mode and without gradients. If it
    returns a list of iterates, the last one is the flow.

    Parameters
    ----------
    module
        A `torch.nn.Module`. Its submodules return to their training mode after each call.
    input_range
        The input values for black and for white. By default (−1, 1) for torchvision's models, and (0, 255) for others.
    device
        The device that ``module`` is moved to, such as ``"cuda"``. By default it stays on the device of its parameters.
    precision
        ``"float16"`` or ``"bfloat16"`` runs the module under `torch.autocast`.
    forward
        A function of the frames' tensors that is called instead of ``module``, to adapt its arguments or its output.
    """
    torch = sys.modules.get("torch")
    if not (torch and isinstance(module, torch.nn.Module)):
        raise InputError(f"module is a {type(module).__name__}; expected a torch.nn.Module. Pass a function as it is.")
    if precision not in get_args(Precision):
        raise make_unknown_error("precision", precision, get_args(Precision))
    network = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    if isinstance(network, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        network = network.module
    if input_range is None:
        input_range = (-1, 1) if type(network).__module__.startswith("torchvision.") else (0, 255)
    if device is not None:
        module.to(device)
    return TorchModel(module, input_range, precision, forward or module, forward or network.forward)


@dataclass(eq=False)
class TorchModel:
    """A PyTorch module that takes H×W×3 or N×H×W×3 frames on 0–255. `wrap_torch_model` describes the fields."""

    module: Any
    input_range: tuple[float, float]
    precision: Precision
    call: Callable[..., Any]
    forward: Callable[..., Any]
    """The function whose parameters ``call`` takes."""

    def __call__(self, *frames: np.ndarray, **context: Any) -> Any:
        import torch

        parameter = next(self.module.parameters(), torch.zeros(0))
        tensors = [torch.tensor(frame, device=parameter.device) for frame in frames]
        black, white = self.input_range
        batches = [_to_channels_first(tensor).float() * ((white - black) / 255) + black for tensor in tensors]
        if context.get("previous_flow") is not None:
            flow = torch.tensor(context["previous_flow"], device=parameter.device)
            context["previous_flow"] = _to_channels_first(flow)

        autocast: Any = nullcontext()
        if self.precision != "float32":
            autocast = torch.autocast(parameter.device.type, getattr(torch, self.precision))
        modes = {submodule: submodule.training for submodule in self.module.modules()}
        self.module.eval()
        try:
            with torch.no_grad(), autocast:
                return _select_last_iterates(self.call(*(batch.to(parameter.dtype) for batch in batches), **context))
        finally:
            for submodule, is_training in modes.items():
                submodule.training = is_training

    @property
    def device(self) -> str:
        """The device of the module's parameters, with its product name if it is a CUDA device."""
        import torch

        device = next(self.module.parameters(), torch.zeros(0)).device
        return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type

    def count_parameters(self) -> int:
        """Return the number of scalar parameters of the module."""
        return sum(parameter.numel() for parameter in self.module.parameters())

    def get_peak_memory(self) -> int | None:
        """Return the most bytes that this process has allocated on the module's CUDA device, or held in RAM."""
        import torch

        device = next(self.module.parameters(), torch.zeros(0)).device
        if device.type == "cuda":
            return torch.cuda.max_memory_allocated(device)
        if device.type != "cpu" or sys.platform == "win32":
            return None
        import resource

        unit_bytes = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


def _to_channels_first(tensor: Any) -> Any:
    """Convert an H×W×C or N×H×W×C tensor to N×C×H×W."""
    return tensor.reshape(-1, *tensor.shape[-3:]).permute(0, 3, 1, 2).contiguous()


def _select_last_iterates(output: Any) -> Any:
    """Replace each list in a module's ``output`` with its last item."""
    if isinstance(output, Mapping):
        return {name: _select_last_iterates(value) for name, value in output.items()}
    if isinstance(output, tuple) and len(output) == 2:
        return tuple(map(_select_last_iterates, output))
    return output[-1] if isinstance(output, list) else output


class OnnxModel:
    """The ONNX file at ``path``, which has one float32 N×3×H×W or N×H×W×3 RGB input for each frame.

    ``input_range`` holds its input values for black and for white. Its outputs that have one of the `OUTPUT_NAMES`
    are used as such. If none is named ``flow``, the last of the others is the flow.
    """

    def __init__(self, path: AnyPath, input_range: tuple[float, float] = (0, 255)) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise InputError(f"{path} needs onnxruntime. Install flowkit with its extra 'onnx'.") from None
        available = onnxruntime.get_available_providers()
        providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in available]
        with handle_read_errors(path, "an ONNX model"):
            self._session = onnxruntime.InferenceSession(path, providers=providers)
        self._path = path
        self._input_range = input_range
        self.device = self._session.get_providers()[0].removesuffix("ExecutionProvider").lower()

    def __call__(self, *frames: np.ndarray) -> dict[str, np.ndarray]:
        inputs = self._session.get_inputs()
        expected = format_list([f"{item.name} {item.shape}" for item in inputs])
        if len(inputs) != len(frames):
            raise InputError(
                f"{self._path} has the inputs {expected}; expected one for each of {len(frames)} frames. "
                "Call it from a Python function that arranges the frames."
            )
        black, white = self._input_range
        feed = {}
        for item, frame in zip(inputs, frames, strict=True):
            batch = frame.reshape(-1, *frame.shape[-3:]).astype(np.float32) * ((white - black) / 255) + black
            feed[item.name] = batch if item.shape[-1] == 3 else batch.transpose(0, 3, 1, 2)
            shapes = zip(item.shape, feed[item.name].shape, strict=False)
            if any(isinstance(length, int) and length != actual for length, actual in shapes):
                raise InputError(
                    f"{self._path} has the inputs {expected}, but the frames have the shape {feed[item.name].shape}. "
                    "Set `size=`, `pad_to=` or `batch_size=` to match."
                )
        names = [item.name if item.name in OUTPUT_NAMES else "" for item in self._session.get_outputs()]
        outputs = dict(zip(names, self._session.run(None, feed), strict=True))
        return {"flow": outputs.pop("", None)} | outputs
