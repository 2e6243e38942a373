"""What a program's lowering for CUDA holds that would be slow, coarse or unrepeatable on a GPU."""

import re

import jax


def gpu_hazards(function, *arguments):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    text = lowered.as_text()
    # Host callbacks are custom calls too.
    hazards = set(re.findall(r"stablehlo\.(custom_call|infeed|outfeed|send|recv)", text))
    for product in re.findall(r"stablehlo\.(?:dot|convolution).*", text):
        if "HIGHEST" not in product:
            hazards.add("product")
    for head, body in re.findall(r'"stablehlo\.scatter"(.*?)\(\{(.*?)\}\)', text, re.DOTALL):
        if "unique_indices = true" not in head and re.search(r"stablehlo\.add.*<b?f\d+>", body):
            hazards.add("scatter-add")
    return hazards
