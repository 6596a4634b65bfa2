"""Turns texts into unit vectors: by an endpoint, or by an ONNX model on this machine."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envrig import SetupError
from envrig.errors import from_extra, summarize

Vectors = NDArray[np.float64]
Embed = Callable[[Sequence[str]], Awaitable[Any]]
_MOST_TOKENS = 256


def unit(vectors: Any) -> Vectors:
    rows = np.asarray(vectors, np.float64)
    lengths: Vectors = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.maximum(lengths, 1e-12)


@functools.cache
def local_embedder(name: str) -> Embed:
    """`name` is a folder or a model on Hugging Face, with tokenizer.json and onnx/model.onnx."""
    with from_extra("skills"):
        import onnxruntime
        import tokenizers
        from huggingface_hub import hf_hub_download

    def file(path: str) -> str:
        return str(Path(name, path)) if Path(name).is_dir() else hf_hub_download(name, path)

    try:
        tokenizer = tokenizers.Tokenizer.from_file(file("tokenizer.json"))
        session = onnxruntime.InferenceSession(file("onnx/model.onnx"))
    except Exception as error:  # noqa: BLE001  (these libraries share no base of their own)
        raise SetupError(f"cannot load the embedder {name}: {summarize(error)[:300]}") from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)

    def embed(text: str) -> Any:
        tokens = tokenizer.encode(text)
        offered = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {i.name: np.array([offered[i.name]], np.int64) for i in session.get_inputs()}
        return session.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: asyncio.to_thread(lambda: [embed(text) for text in texts])
