import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.files import write_file
from support.videos import create_frame, estimate_from_colours, write_sintel_video

import flowkit as fk

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def network(torch):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = torch.nn.Conv2d(6, 2, 1, bias=False)
            self.dropout = torch.nn.Dropout()
            self.convolution.weight.data = torch.eye(6)[[0, 4], :, None, None]

        def forward(self, image1, image2):
            flow = self.dropout(self.convolution(torch.cat([image1, image2], dim=1)))
            return [flow * 0, flow]

    return Network()


@pytest.mark.parametrize(("input_range", "gain", "offset"), [(None, 1, 0), ((-1, 1), 2 / 255, -1)])
def test_torch_wrapper_converts_input_and_restores_training_mode(network, input_range, gain, offset):
    frames = create_frame(1), create_frame(2)
    network.convolution.eval()
    output = fk.wrap_torch_model(network, input_range=input_range)(*frames)
    assert not output.requires_grad
    assert_allclose(output[0].permute(1, 2, 0), estimate_from_colours(*frames) * gain + offset, atol=1e-5)
    assert (network.training, network.dropout.training, network.convolution.training) == (True, True, False)


def test_torch_wrapper_applies_precision(network, torch):
    output = fk.wrap_torch_model(network, precision="bfloat16")(create_frame(1), create_frame(2))
    assert output.dtype == torch.bfloat16


def test_torch_wrapper_passes_previous_flow_as_tensor(network, pair_ids):
    def forward(image1, image2, previous_flow=None):
        return image1[:, :2] * 0 + 1 if previous_flow is None else previous_flow + 1

    fk.predict(fk.wrap_torch_model(network, forward=forward), "sintel", "data", "out")
    assert [cv2.readOpticalFlow(f"out/{pair_id}.flo")[0, 0, 0] for pair_id in pair_ids] == [1, 2, 3, 1, 2]


def test_unwrapped_module_and_wrapped_function_are_rejected(torch, pair_ids):
    write_file(Path("model.py"), "import torch\ndef build():\n    return torch.nn.Identity()")
    with pytest.raises(fk.InputError, match=r"Identity.*wrap_torch_model"):
        fk.predict("model.py:build", "sintel", "data", "out")
    with pytest.raises(fk.InputError, match="module is a function"):
        fk.wrap_torch_model(estimate_from_colours)


def test_torchvision_raft_matches_manual_inference(torch, tmp_path):
    models = pytest.importorskip("torchvision.models.optical_flow")
    size = (125, 131)
    first_id, _ = write_sintel_video(tmp_path / "data", [3], size)
    torch.manual_seed(0)
    raft = models.raft_small()
    model = fk.wrap_torch_model(torch.nn.DataParallel(raft), forward=lambda a, b: raft(a, b, num_flow_updates=2))
    fk.predict(model, "sintel", tmp_path / "data", tmp_path / "out", pad_to=8, batch_size=2)

    tensors = [torch.tensor(create_frame(number, size)).permute(2, 0, 1)[None] / 127.5 - 1 for number in (11, 12)]
    padded = [torch.nn.functional.pad(tensor, (2, 3, 1, 2), "replicate") for tensor in tensors]
    with torch.no_grad():
        expected = raft.eval()(*padded, num_flow_updates=2)[-1][0, :, 1:-2, 2:-3].permute(1, 2, 0)
    assert_allclose(cv2.readOpticalFlow(str(tmp_path / f"out/{first_id}.flo")), expected, atol=1e-3)
    record = json.loads((tmp_path / "out/sintel-training.model.json").read_text())
    assert record["parameter_count"] == models.Raft_Small_Weights.DEFAULT.meta["num_params"]
    assert record["peak_memory_bytes"] > 4 * record["parameter_count"]
    assert record["pairs"][first_id]["setup"] == "cpu, batch size 2"
    assert f"torch {torch.__version__}" in record["versions"]


def write_onnx(path, height):
    """Write a graph with the outputs coarse, which is wrong, and fine, which is `estimate_from_colours`."""
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    nodes = [
        helper.make_node("Concat", ["image1", "image2"], ["both"], axis=1),
        helper.make_node("Gather", ["both", "channels"], ["fine"], axis=1),
        helper.make_node("Neg", ["fine"], ["coarse"]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", count, height, "W"]) for name in names]
        for names, count in ((["image1", "image2"], 3), (["coarse", "fine"], 2))
    )
    channels = onnx.numpy_helper.from_array(np.array([0, 4], np.int64), "channels")
    graph = helper.make_graph(nodes, "flow", inputs, outputs, [channels])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)


def test_onnx_model_uses_last_output_and_input_range(pair_ids, cli):
    write_onnx("model.onnx", "H")
    command = "predict sintel --data data --out out --method model.onnx --batch-size 2 --argument input_range=(0,1)"
    assert cli(*command.split()).status == 0
    expected = estimate_from_colours(create_frame(22), create_frame(23)) / 255
    assert_allclose(cv2.readOpticalFlow(f"out/{pair_ids[-1]}.flo"), expected, rtol=1e-6)


def test_onnx_external_weights_are_part_of_identity(pair_ids):
    onnx = pytest.importorskip("onnx")
    write_onnx("inline.onnx", "H")
    onnx.save(onnx.load("inline.onnx"), "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    fk.predict("model.onnx", "sintel", "data", "out", only={"scene": "scene_1"})
    Path("w.bin").write_bytes(np.array([1, 4], np.int64).tobytes())
    with pytest.raises(fk.InputError, match=r"model\.onnx#"):
        fk.predict("model.onnx", "sintel", "data", "out", only={"scene": "scene_2"})


def test_onnx_errors_name_file_and_shape(pair_ids):
    write_onnx("fixed.onnx", 24)
    with pytest.raises(fk.InputError, match=r"fixed\.onnx.*24.*\(1, 3, 21, 35\)"):
        fk.predict("fixed.onnx", "sintel", "data", "out")
    write_file(Path("corrupt.onnx"), "text")
    with pytest.raises(fk.InputError, match=r"corrupt\.onnx"):
        fk.predict("corrupt.onnx", "sintel", "data", "out")
