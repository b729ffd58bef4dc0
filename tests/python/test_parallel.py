"""Two processes on loopback against one. This file is also what they run."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from support import error, padded_batch, random_model

import zendnnl


def test_two_processes_give_the_tokens_of_one():
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
        __file__,
    ]
    done = subprocess.run(
        command,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0 and done.stdout.count("agreed") == 2, done.stderr


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    inputs, options = (
        padded_batch(),
        {"max_new_tokens": 10, "return_dict_in_generate": True, "output_logits": True},
    )
    # Three key heads do not divide evenly.
    for family, changes in (
        ("llama", {"num_attention_heads": 6, "num_key_value_heads": 3, "hidden_size": 96}),
        ("mistral", {}),
        ("qwen3", {}),
    ):
        eager = random_model(family, **changes)
        model, expected = (
            zendnnl.optimize(copy.deepcopy(eager), group=dist.group.WORLD),
            eager.generate(**inputs, **options),
        )
        assert model.model.layers[0].mlp.up_proj.weight.shape[0] < 96
        for has_hook in False, True:
            if has_hook:
                model.model.layers[0].mlp.register_forward_hook(lambda *_: None)
            actual = model.generate(**inputs, **options)
            assert torch.equal(actual.sequences, expected.sequences)
            assert error(torch.stack(actual.logits), torch.stack(expected.logits)) < 1e-5
        with pytest.raises(RuntimeError, match="only a part"):
            model.state_dict()

    quantized, ids = (
        zendnnl.optimize(copy.deepcopy(eager), "int8", group=dist.group.WORLD),
        inputs["input_ids"],
    )
    assert error(quantized(ids).logits, eager(ids).logits) < 0.05
    for refused in random_model("bert"), random_model("llama", num_key_value_heads=1), model:
        with pytest.raises(ValueError, match="invalid group"):
            zendnnl.optimize(refused, group=dist.group.WORLD)
    print("agreed")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
