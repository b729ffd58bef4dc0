"""Answers a prompt with a model of the Llama family that is shared among processes.

On one machine, with a process for each socket:

    OMP_NUM_THREADS=CORES_OF_A_SOCKET torchrun --standalone --nproc-per-node=2 tensor_parallel.py "Why is the sky blue?"

On several, give torchrun --nnodes, --node-rank and --master-addr in the place of --standalone.
"""

import argparse

import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

import zendnnl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    model = zendnnl.optimize(model, group=dist.group.WORLD)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    chat = [{"role": "user", "content": options.prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    # Every process must choose the same tokens. To sample, give them all one seed.
    ids = model.generate(**inputs, max_new_tokens=64, do_sample=False)
    if dist.get_rank() == 0:
        print(tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
