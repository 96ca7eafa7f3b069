"""Transformers on ONNX Runtime, which needs no PyTorch.

Tokenization, pooling and later layers follow the encoder's settings. An encoder with a module that
is not implemented here runs on sentence-transformers instead.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from topicmix.arrays import Array
from topicmix.execution.threads import ThreadPool
from topicmix.features.encoders.files import EncoderFiles, EncoderModule

# The graphs of these architectures take only tokens as input, and return a vector per token.
_ARCHITECTURES = (
    "albert bert camembert deberta-v2 distilbert electra modernbert mpnet roberta xlm-roberta"
).split()
_POOLINGS = {
    "mean": lambda vectors: vectors.mean(axis=0),
    "max": lambda vectors: vectors.max(axis=0),
    "cls": lambda vectors: vectors[0],
}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "torch.nn.modules.linear.Identity": lambda vector: vector,
    "torch.nn.modules.activation.Tanh": np.tanh,
}
_DEFAULT_ACTIVATION = "torch.nn.modules.activation.Tanh"
# Each of these settings must be absent or have this value.
_SUPPORTED_SETTINGS = {
    "transformer_task": "feature-extraction",
    "model_args": {},
    "tokenizer_args": {},
    "config_args": {},
    "processing_kwargs": {},
    "include_prompt": True,
    "use_residual": False,
    "truncate_dim": None,
    "module_input_name": "sentence_embedding",
}
_LOG_LEVEL_ERROR = 3  # ONNX Runtime's log severity


def is_supported_architecture(files: EncoderFiles) -> bool:
    """Return whether `OnnxEncoder` would match sentence-transformers, given an ONNX graph."""
    first_module, *later_modules = files.modules
    configs = [
        files.read_config("config_sentence_transformers.json"),
        files.read_config(first_module.path, "sentence_bert_config.json"),
        *(files.read_config(module.path, "config.json") for module in later_modules),
    ]
    return (
        first_module.kind == "Transformer"
        and files.read_config(first_module.path, "config.json").get("model_type") in _ARCHITECTURES
        and (files.directory / first_module.path / "tokenizer.json").is_file()
        and _read_pooling_mode(files) in _POOLINGS
        and all(_is_supported_layer(files, module) for module in later_modules[1:])
        and all(
            config.get(name, expected) == expected
            for config in configs
            for name, expected in _SUPPORTED_SETTINGS.items()
        )
    )


class OnnxEncoder:
    """Runs a transformer's ONNX graph. Its public attributes mirror `SentenceTransformer`'s.

    Each text runs alone on one thread, so padding, quantization ranges and the thread count cannot
    affect its vector, and a fork loses no thread.
    """

    def __init__(self, files: EncoderFiles, graph: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, normalizers

        directory = files.modules[0].path
        model_config = files.read_config("config_sentence_transformers.json")
        self.prompts: dict[str | None, str] = model_config.get("prompts") or {}
        self.default_prompt_name: str | None = model_config.get("default_prompt_name")
        self.max_seq_length = _read_max_tokens(files)
        sentence_config = files.read_config(directory, "sentence_bert_config.json")
        self._lowercase = sentence_config.get("do_lower_case")
        self._tokenizer = Tokenizer.from_file(str(files.directory / directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if isinstance(normalizer := self._tokenizer.normalizer, normalizers.BertNormalizer):
            overrides = files.read_config(directory, "tokenizer_config.json")
            normalizer.lowercase = overrides.get("do_lower_case", normalizer.lowercase)
            normalizer.strip_accents = overrides.get("strip_accents", normalizer.strip_accents)
        self._pool = _POOLINGS[_read_pooling_mode(files)]
        self._layers = [_load_layer(files, module) for module in files.modules[2:]]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _LOG_LEVEL_ERROR
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs() if len(output.shape) == 3]
        if not outputs:
            raise ValueError(f"{graph.name} has no output of shape (n_texts, n_tokens, width)")
        self._output_name = outputs[0]

    def tokenizer(self, texts: list[str], **_options: Any) -> dict[str, list[list[int]]]:
        """Return untruncated tokens under "input_ids", like a Hugging Face tokenizer."""
        return {"input_ids": [self._tokenize(text) for text in texts]}

    def encode(
        self, texts: list[str], n_jobs: int | None = 1, prompt_name: str | None = None
    ) -> Array:
        """Return vectors (n_texts, width), of texts truncated to `max_seq_length` tokens."""
        prompt = self.prompts.get(prompt_name or self.default_prompt_name) or ""
        prompted_texts = [prompt + text for text in texts]
        return np.array(list(ThreadPool(n_jobs).map(self._encode_text, prompted_texts)))

    def _tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode(text.lower() if self._lowercase else text).ids

    def _encode_text(self, text: str) -> Array:
        tokens = np.array([self._tokenize(text)[: self.max_seq_length]], np.int64)
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        inputs = {name: inputs[name] for name in self._input_names}
        (vectors,) = self._session.run([self._output_name], inputs)
        vector = self._pool(vectors[0].astype(float))
        for layer in self._layers:
            vector = layer(vector)
        return vector


def _load_layer(files: EncoderFiles, module: EncoderModule) -> Callable[[Array], Array]:
    """Load a dense or L2 normalization layer. Both avoid BLAS, whose rounding varies by threads."""
    from safetensors.numpy import load_file

    if module.kind != "Dense":
        return lambda vector: vector / (np.sqrt(np.square(vector).sum()) or 1)
    tensors = load_file(files.directory / module.path / "model.safetensors")
    weights, bias = tensors["linear.weight"], tensors.get("linear.bias", 0)
    activate = _ACTIVATIONS[_read_activation_name(files, module)]
    return lambda vector: activate((weights * vector).sum(axis=1) + bias)


def _is_supported_layer(files: EncoderFiles, module: EncoderModule) -> bool:
    if module.kind == "Dense":
        has_weights = (files.directory / module.path / "model.safetensors").is_file()
        return has_weights and _read_activation_name(files, module) in _ACTIVATIONS
    return module.kind == "Normalize"


def _read_activation_name(files: EncoderFiles, module: EncoderModule) -> str:
    settings = files.read_config(module.path, "config.json")
    return settings.get("activation_function", _DEFAULT_ACTIVATION)


def _read_pooling_mode(files: EncoderFiles) -> str:
    """Return the pooling's name. Several modes, or none, give a name that is not in `_POOLINGS`."""
    if len(files.modules) == 1:
        return "mean"  # as sentence-transformers does for a bare transformer
    if files.modules[1].kind != "Pooling":
        return ""
    settings = files.read_config(files.modules[1].path, "config.json")
    if "pooling_mode" in settings:
        return str(settings["pooling_mode"])
    # Older files have a flag for each, such as "pooling_mode_cls_token".
    flags = [name for name in settings if name.startswith("pooling_mode_") and settings[name]]
    return " ".join(flag.removeprefix("pooling_mode_").partition("_token")[0] for flag in flags)


def _read_max_tokens(files: EncoderFiles) -> int:
    directory = files.modules[0].path
    sentence_config = files.read_config(directory, "sentence_bert_config.json")
    if max_seq_length := sentence_config.get("max_seq_length"):
        return max_seq_length
    max_positions = files.read_config(directory, "config.json")["max_position_embeddings"]
    tokenizer_config = files.read_config(directory, "tokenizer_config.json")
    return min(max_positions, tokenizer_config.get("model_max_length", max_positions))
