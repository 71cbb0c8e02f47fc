"""What a config.json leaves unsaid, or says in an older way, as transformers understands it.

Asking transformers would import PyTorch wherever that is installed, which takes many seconds.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from rlx.errors import InputError

M = TypeVar("M", bound=pydantic.BaseModel)

FULL, SLIDING = "full_attention", "sliding_attention"


class _Llama(pydantic.BaseModel, extra="allow", strict=True):
    vocab_size: PositiveInt = 32000
    hidden_size: PositiveInt = 4096
    intermediate_size: PositiveInt = 11008
    num_hidden_layers: PositiveInt = 32
    num_attention_heads: PositiveInt = 32
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt = 2048
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    layer_types: list[str] | None = None
    rope_parameters: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    rope_theta: PositiveFloat = 10_000.0

    def kinds(self) -> list[str]:
        """The attention of each layer."""
        return [FULL] * self.num_hidden_layers

    def rope(self, kind: str) -> dict[str, Any]:
        named = self.rope_scaling or self.rope_parameters or {}
        return {"rope_theta": self.rope_theta} | (named.get(kind) or named)


class _Qwen2(_Llama):
    vocab_size: PositiveInt = 151936
    intermediate_size: PositiveInt = 22016
    num_key_value_heads: PositiveInt | None = 32
    max_position_embeddings: PositiveInt = 32768
    use_sliding_window: bool = False
    sliding_window: int | None = 4096
    max_window_layers: NonNegativeInt = 28

    def model_post_init(self, context: Any) -> None:
        self.sliding_window = self.sliding_window if self.use_sliding_window else None

    def kinds(self) -> list[str]:
        layers = self.num_hidden_layers
        first = layers if self.sliding_window is None else self.max_window_layers
        return self.layer_types or [FULL if n < first else SLIDING for n in range(layers)]


class _Qwen3(_Qwen2):
    head_dim: PositiveInt = 128


class _Gemma2(_Llama):
    vocab_size: PositiveInt = 256000
    hidden_size: PositiveInt = 2304
    intermediate_size: PositiveInt = 9216
    num_hidden_layers: PositiveInt = 26
    num_attention_heads: PositiveInt = 8
    num_key_value_heads: PositiveInt = 4
    head_dim: PositiveInt = 256
    max_position_embeddings: PositiveInt = 8192
    hidden_activation: str = "gelu_pytorch_tanh"
    tie_word_embeddings: bool = True
    query_pre_attn_scalar: PositiveFloat = 256
    sliding_window: int | None = 4096
    final_logit_softcapping: float | None = 30.0
    attn_logit_softcapping: float | None = 50.0

    def kinds(self) -> list[str]:
        return self._full_every(2)

    def _full_every(self, period: int) -> list[str]:
        layers = range(1, self.num_hidden_layers + 1)
        return self.layer_types or [SLIDING if n % period else FULL for n in layers]


class _Gemma3(_Gemma2):
    vocab_size: PositiveInt = 262208
    max_position_embeddings: PositiveInt = 131072
    final_logit_softcapping: float | None = None
    attn_logit_softcapping: float | None = None
    sliding_window_pattern: PositiveInt = 6
    rope_theta: PositiveFloat = 1_000_000.0
    rope_local_base_freq: PositiveFloat = 10_000.0

    def kinds(self) -> list[str]:
        return self._full_every(self.sliding_window_pattern)

    def rope(self, kind: str) -> dict[str, Any]:
        named = (self.rope_parameters or {}).get(kind) or {"rope_type": "default"}
        if kind == SLIDING:
            return {"rope_theta": self.rope_local_base_freq} | named
        return {"rope_theta": self.rope_theta} | named | (self.rope_scaling or {})


FAMILIES: Mapping[str, type[_Llama]] = {
    "llama": _Llama,
    "qwen2": _Qwen2,
    "qwen3": _Qwen3,
    "gemma2": _Gemma2,
    "gemma3_text": _Gemma3,
}


class _SigLIP(pydantic.BaseModel, extra="allow", strict=True):
    hidden_size: PositiveInt = 1152
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 16
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 32
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6

    def shape(self, whole: Mapping[str, Any]) -> tuple[Any, ...]:
        """Heads, kernel, merge, windows and side, as `Vision` has them."""
        kernel, windows = (3, self.patch_size, self.patch_size), (None,) * self.num_hidden_layers
        side = self.image_size // self.patch_size
        return self.num_attention_heads, kernel, whole.get("scale_factor", 2), windows, side


class _QwenTower(_SigLIP):
    hidden_size: PositiveInt = 3584
    intermediate_size: PositiveInt = 3420
    depth: PositiveInt = 32
    num_heads: PositiveInt = 16
    patch_size: PositiveInt = 14
    temporal_patch_size: PositiveInt = 2
    spatial_merge_size: PositiveInt = 2
    window_size: PositiveInt = 112
    fullatt_block_indexes: list[int] = [7, 15, 23, 31]
    hidden_act: str = "silu"

    def shape(self, whole: Mapping[str, Any]) -> tuple[Any, ...]:
        merge, patch = self.spatial_merge_size, self.patch_size
        window, full = self.window_size // merge // patch * merge, self.fullatt_block_indexes
        windows = tuple(None if n in full else window for n in range(self.depth))
        return self.num_heads, (3, self.temporal_patch_size, patch, patch), merge, windows, None


TOWERS: Mapping[str, type[_SigLIP]] = {
    "idefics3": _SigLIP,
    "smolvlm": _SigLIP,
    "qwen2_5_vl": _QwenTower,
}
_QWEN_VL_TEXT = {
    "vocab_size": 152064,
    "hidden_size": 8192,
    "intermediate_size": 29568,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "max_window_layers": 80,
}


def tower_part(stored: Mapping[str, Any]) -> _SigLIP:
    return _checked(TOWERS[stored["model_type"]], stored.get("vision_config") or {})


def text_part(stored: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[int, ...]]:
    """A vision-language model's decoder as a config of its own, and its sections of RoPE."""
    own, tied = stored.get("text_config") or {}, stored.get("tie_word_embeddings", False)
    shared = {"quantization_config": stored.get("quantization_config")}
    if stored["model_type"] != "qwen2_5_vl":
        return {"model_type": "llama", **own, **shared, "tie_word_embeddings": tied}, ()
    text = {**_QWEN_VL_TEXT, **(own or stored), **shared, "model_type": "qwen2"}
    rope = dict(text.pop("rope_scaling", None) or text.get("rope_parameters") or {})
    if rope.get("rope_type", rope.get("type")) == "mrope":
        rope["rope_type"] = "default"
    text |= {
        "rope_parameters": rope,
        "tie_word_embeddings": tied or text.get("tie_word_embeddings", False),
    }
    return text, tuple(rope.get("mrope_section", (16, 24, 24)))


def _checked(kind: type[M], stored: Mapping[str, Any]) -> M:
    try:
        return kind.model_validate(dict(stored))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise invalid(f"{first['loc'][0]}={first['input']!r}: {first['msg']}") from error


def with_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting, with `layer_types` spelt out and `rope_parameters` for each of those types."""
    config = _checked(FAMILIES[stored["model_type"]], stored)
    kinds, heads = config.kinds(), config.num_attention_heads
    if len(kinds) != config.num_hidden_layers:
        raise invalid(f"it has {len(kinds)} layer_types for {config.num_hidden_layers} layers")
    return dict(config) | {
        "num_key_value_heads": config.num_key_value_heads or heads,
        "head_dim": config.head_dim or config.hidden_size // heads,
        "layer_types": kinds,
        "rope_parameters": {kind: _complete(config.rope(kind), config) for kind in kinds},
    }


def _complete(rope: dict[str, Any], config: _Llama) -> dict[str, Any]:
    original = "original_max_position_embeddings"
    unsaid = {
        "rope_type": rope.get("type", "default"),
        "partial_rotary_factor": getattr(config, "partial_rotary_factor", None) or 1.0,
        original: config.max_position_embeddings,
    }
    return unsaid | rope | config.model_dump(include={original})


def invalid(reason: str) -> InputError:
    return InputError(f"The model's config.json is invalid: {reason}.")
