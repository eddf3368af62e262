"""llama.cpp through llama-cpp-python's low-level bindings. Runs in the peer's own Python."""

import ctypes
import importlib
import importlib.util
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .workloads import MIB, PeerSetting

EXPERT_TENSORS = rb"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
# Values of llama.h's and ggml.h's enums.
LOAD_WITHOUT_MMAP = 0
SPLIT_NONE = 0
TYPE_F16 = 1
LOG_WARNING, LOG_ERROR = 3, 4


class BufferOverride(ctypes.Structure):
    """llama_model_tensor_buft_override, which the bindings do not declare."""

    _fields_ = (("pattern", ctypes.c_char_p), ("buft", ctypes.c_void_p))


def import_bindings() -> Any:
    """Skips the package's __init__, whose high-level API needs libraries that we do not."""
    package = importlib.util.find_spec("llama_cpp")
    if package is None:
        raise RuntimeError(f"{sys.executable} has no llama-cpp-python; name one with --peer-python")
    sys.modules["llama_cpp"] = importlib.util.module_from_spec(package)
    api = importlib.import_module("llama_cpp.llama_cpp")
    # Late fields keep their defaults only if the structures match the library's.
    model, context = api.llama_model_default_params(), api.llama_context_default_params()
    flags = model.use_extra_bufts, model.no_host, context.op_offload, context.kv_unified
    if flags != (True, False, True, False) or context.type_v != TYPE_F16:
        raise RuntimeError("the bindings do not match the library; use llama-cpp-python 0.3.38")
    return api


def require_a_card(api: Any) -> None:
    if not api.llama_supports_gpu_offload():
        raise RuntimeError("this build sees no card; point LLAMA_CPP_LIB_PATH at a GPU build")


def assign(structure: Any, **values: object) -> Any:
    """ctypes would take an unknown field silently, and the peer would run without it."""
    known = {field[0] for field in structure._fields_}
    for name, value in values.items():
        if name not in known:
            raise RuntimeError(f"the bindings lack {name}; use llama-cpp-python 0.3.38")
        setattr(structure, name, value)
    return structure


def require_pinned_cache(load_log: str, context_log: str) -> float:
    """The cache's MiB. llama.cpp carries on quietly when it cannot cache or pin experts."""
    cache = re.search(r"MoE cache size = +([\d.]+) MiB for ([\d.]+) MiB", context_log)
    if cache is None or "not cached" in context_log:
        raise RuntimeError("its expert cache does not cover every layer")
    buffers = re.findall(r"_Host model buffer size = +([\d.]+) MiB", load_log)
    pinned, experts = sum(map(float, buffers)), float(cache[2])
    if pinned + 1 < experts:  # the log rounds
        raise RuntimeError(f"it pinned {pinned:.0f} MiB, but the experts take {experts:.0f} MiB")
    return float(cache[1])


class Llama:
    """One loaded model, and at most one context on it."""

    def __init__(self, path: str, *, on_card: bool, host_experts: bool, pins: bool = True) -> None:
        """Unless it `pins` them, the host's experts stay in the mapped file."""
        self._pins = pins
        self._api = api = import_bindings()
        self._log: list[str] = []
        self._on_log = api.llama_log_callback(self._record)
        api.llama_log_set(self._on_log, None)
        api.llama_backend_init()
        params = api.llama_model_default_params()
        self._no_devices = (ctypes.c_void_p * 1)()
        self._overrides = (BufferOverride * 2)()  # ends with an empty entry
        if not on_card:
            assign(params, n_gpu_layers=0, devices=ctypes.addressof(self._no_devices))
        else:
            require_a_card(api)
            assign(params, n_gpu_layers=-1, split_mode=SPLIT_NONE, main_gpu=0)
        if host_experts:
            # An override to the CPU's buffer type becomes pinned memory, unless the file is mapped.
            cpu_buffer_type = api._lib.ggml_backend_cpu_buffer_type
            cpu_buffer_type.restype = ctypes.c_void_p
            self._overrides[0] = BufferOverride(EXPERT_TENSORS, cpu_buffer_type())
            overrides = ctypes.addressof(self._overrides)
            assign(params, tensor_buft_overrides=overrides)
            if pins:
                assign(params, load_mode=LOAD_WITHOUT_MMAP)
        self._model = api.llama_model_load_from_file(path.encode(), params)
        if not self._model:
            raise RuntimeError(f"it cannot load {path}")
        self._load_log = self._take_log()
        self._vocabulary = api.llama_model_get_vocab(self._model)
        self.vocabulary_size: int = api.llama_vocab_n_tokens(self._vocabulary)
        self._context: Any = None

    def _record(self, level: int, text: bytes, _: object) -> None:
        self._log.append(text.decode(errors="replace"))
        if level in (LOG_WARNING, LOG_ERROR):
            sys.stderr.write(self._log[-1])

    def _take_log(self) -> str:
        text, self._log = "".join(self._log), []
        return text

    def metadata(self, key: str) -> str:
        value = ctypes.create_string_buffer(256)
        self._api.llama_model_meta_val_str(self._model, key.encode(), value, len(value))
        return value.value.decode()

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        ids = (ctypes.c_int32 * (len(data) + 2))()
        count = self._api.llama_tokenize(
            self._vocabulary, data, len(data), ids, len(ids), False, False
        )
        return list(ids[:count])

    def open(self, setting: PeerSetting, *, context: int, threads: int, outputs: int = 1) -> float:
        """Makes a context, and returns the MiB that its expert cache really has."""
        self.close()
        params = assign(
            self._api.llama_context_default_params(),
            n_ctx=context,
            n_batch=context,
            n_ubatch=min(setting.chunk, context),
            n_outputs_max=outputs,  # as its server does: room for unused logits would cost cache
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn_type=int(setting.flash),
            type_k=TYPE_F16,
            type_v=TYPE_F16,
            moe_cache_size=(setting.cache or 0) * MIB,
            moe_cache_cpu_share=setting.cpu_share,
        )
        self._context = self._api.llama_init_from_model(self._model, params)
        if not self._context:
            raise RuntimeError(f"it cannot make a context with {setting}")
        if not (setting.cache and self._pins):
            return float(setting.cache or 0)
        return require_pinned_cache(self._load_log, self._take_log())

    def close(self) -> float | None:
        """Frees the context, and returns its expert cache's hit rate while decoding."""
        if self._context:
            self._api.llama_free(self._context)
            self._context = None
        hits = re.search(r"ubatch <= 8: .* hit rate = ([\d.]+)%", self._take_log())
        return float(hits[1]) / 100 if hits else None

    def forget(self) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)

    def feed(self, tokens: NDArray[np.int32], *, every_row: bool = False) -> NDArray[np.float32]:
        """Logits after the last token or after each, on the host, valid until the next call."""
        ids = tokens.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
        batch = self._api.llama_batch_get_one(ids, len(tokens))
        rows = len(tokens) if every_row else 1
        if every_row:
            batch.logits = (ctypes.c_int8 * rows)(*[1] * rows)
        if status := self._api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = self._api.llama_get_logits(self._context)  # waits for the card
        return np.ctypeslib.as_array(logits, shape=(rows, self.vocabulary_size))
