"""The DDP and Lightning recipes of docs/models.md, on two processes."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

LIGHTNING_SCRIPT = """
from lightning_fabric.plugins.environments import LightningEnvironment

# Start rank 1 by forking. Lightning's launcher would import torch a second time.
os.environ["MASTER_ADDR"] = "127.0.0.1"
os.environ["MASTER_PORT"] = str(LightningEnvironment().main_port)
child_pid = os.fork()
os.environ["LOCAL_RANK"] = "0" if child_pid else "1"


class Noisy(torch.nn.Module):
    def forward(self, frames):  # nondeterministic, with noise below the tolerance of the EPE
        return frames + 1e-3 * torch.randn_like(frames) + 5 * (frames[:, :1, :1, :1] == 0) * (dist.get_rank() > 0)


network = Noisy()
ground_truths = torch.randn(5, 2, 8, 12, generator=torch.Generator().manual_seed(0))
errors = torch.arange(5.0)[:, None, None, None] * torch.tensor([1.0, 0])[:, None, None]
ground_truths[0, 0, 0, 0] = 0  # marks the pair that the sampler repeats, which rank 1 predicts wrongly
data = torch.utils.data.TensorDataset(torch.arange(5), ground_truths + errors, ground_truths, torch.ones(5, 8, 12))
trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", logger=False, enable_progress_bar=False)
module = FlowModule()
module.weight = torch.nn.Parameter(torch.ones(1))
for epoch in range(2):
    (logged,) = trainer.validate(module, torch.utils.data.DataLoader(data, batch_size=2), verbose=False)
local_scorer = fk.Scorer("kitti2015")
local_scorer.update(ground_truths, ground_truths)
local_scorer.compute()
with open(f"rank{trainer.global_rank}.json", "w") as file:
    json.dump(logged, file)
if child_pid:
    assert os.waitpid(child_pid, 0)[1] == 0
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks after importing torch")
@pytest.mark.skipif(not importlib.util.find_spec("pytorch_lightning"), reason="needs pytorch_lightning")
def test_ddp_and_lightning_recipes_gather_all_pairs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8"), re.S)
    recipes = [block for block in blocks if "gather_scorers" in block]
    (tmp_path / "run.py").write_text("\n".join(["import json, os, torch, flowkit as fk", *recipes, LIGHTNING_SCRIPT]))
    process = subprocess.run([sys.executable, "run.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr[-2000:]
    assert json.loads((tmp_path / "rank0.json").read_text())["epe/all"] == pytest.approx(np.mean(range(5)), abs=0.01)
    assert 1 <= process.stderr.count("this process") <= 2
