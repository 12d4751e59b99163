"""Text from distilgpt2's real weights, by the example in Flax NNX."""

import os
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def nnx_distilgpt2() -> object:
    """The tokens, and the logits that each was chosen from. `DISTILGPT2` may name a folder with the model."""
    sys.path.append(str(EXAMPLES))
    import generate_text

    model, tokenizer = generate_text.load(os.environ.get("DISTILGPT2") or generate_text.MODEL)
    prompt = tokenizer.encode("The capital of France is").ids
    return list(generate_text.generate(model, prompt, 4))


PROGRAMS = (nnx_distilgpt2,)
