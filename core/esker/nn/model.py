"""What a model plugin builds, and how a run of its layers becomes a Program."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..formats import CheckpointImporter, ModelFile
from ..formats.model_file import layer_count, quoted
from ..state.layout import StateLayout
from ..tensor import Extent, Program, Tensor, Weight, ops
from .control_vectors import steered
from .layers import Embedding, Linear
from .options import ModelOptions
from .trace import Rows, Trace


@dataclass(frozen=True)
class Model:
    embedding: Embedding
    blocks: Sequence[Callable[[Rows], Rows]]
    norm: Callable[[Rows], Rows]
    head: Linear
    context: int
    """The most tokens that it was trained for."""
    kv_format: str = "f16"
    gives_routes: bool = False
    """Its Programs also give the experts that each layer chose, as `routes.0` and so on."""
    gives_hidden: bool = False
    """Its last layer's rows are given too, as `hidden`."""
    norms_hidden: bool = False
    """Those rows are given as `norm` leaves them, since its MTP head reads them so."""
    reads_images: bool = False
    """Its Programs take rows in place of tokens' embeddings, and the rope's three positions."""
    draft_head: "Model | None" = None
    """An MTP head, to run beside the last layer."""
    wide: bool = False
    """Activations keep 16 bits where they meet quantised weights."""

    @property
    def vocabulary(self) -> int:
        return self.head.weight.shape[0]


@dataclass(frozen=True)
class Architecture:
    name: str
    """GGUF's `general.architecture`."""
    build: Callable[[ModelFile], Model]
    importer: CheckpointImporter | None = None
    sampling: Mapping[str, float] = field(default_factory=dict)
    """What its makers recommend, where the file does not say."""
    non_thinking_sampling: Mapping[str, float] = field(default_factory=dict)
    """The same, for replies without reasoning."""
    build_draft_head: Callable[[ModelFile], Model] | None = None
    """The block after the last layer, as a model of one layer that begins with a DraftInput."""


def load_vocabulary(file: ModelFile) -> tuple[Weight, Weight]:
    """The embedding and the output matrix, which are one when the file ties them."""
    found = file.weights.get("token_embd.weight")
    shape = found.shape[0] if found else 0, file.integer(".embedding_length")
    embedding = file.weight("token_embd.weight", *shape)
    tied = "output.weight" not in file.weights
    return embedding, embedding if tied else file.weight("output.weight", *shape)


def build_model(
    architecture: Architecture, file: ModelFile, options: ModelOptions | None = None
) -> Model:
    options = options or ModelOptions()
    if "prism.hadamard.version" in file.metadata:  # its tensors look like any others
        raise file.error("its weights are Hadamard-rotated, which esker lacks. Use a plain build.")
    model = architecture.build(options.applied_to(file))
    model = replace(model, kv_format=options.kv, wide=options.activations == "int16")
    if not model.blocks or not model.context:
        raise file.error("it has no layers or no context. Download or convert it again.")
    # A tensor that nothing reads is mathematics that we would silently leave out.
    program, _ = trace_layers(model, range(len(model.blocks)))
    used = [*program.weights, *(part for bank in program.banks for part in bank.parts)]
    used += [lookup.table for lookup in program.lookups.values()]
    needed = {name for name in file.weights if not _only_drafts(name, file)}
    if unused := sorted(needed - {weight.name for weight in used}):
        raise file.error(
            f"esker's {architecture.name} does not use the tensor {quoted(unused[0])}."
            " Use a build of the plain architecture."
        )
    return replace(model, blocks=steered(model.blocks, model.embedding, options.control_vector))


def _only_drafts(name: str, file: ModelFile) -> bool:
    block = re.match(r"blk\.(\d{1,9})\.", name)
    return bool(block and layer_count(file) <= int(block[1]) < file.integer(".block_count"))


def trace_layers(model: Model, layers: range) -> tuple[Program, StateLayout]:
    """Layers that do not begin or end the model take or give `hidden` in place of tokens."""
    trace = Trace(model.context, model.kv_format, reads_images=model.reads_images, wide=model.wide)
    if layers.start == 0:
        x = model.embedding(trace)
    else:
        x = Rows(trace.input("hidden", model.embedding.width, np.float32), trace)
    for trace.layer in layers:
        x = model.blocks[trace.layer](x)
    outputs = {"hidden": x.tensor}
    if layers.stop == len(model.blocks):
        hidden = model.norm(x) if model.gives_hidden and model.norms_hidden else x
        outputs = _trace_head(model, x) | ({"hidden": hidden.tensor} if model.gives_hidden else {})
    if model.gives_routes:
        uses = (op for op in trace.ops if isinstance(op, ops.ExpertRows))
        outputs |= {f"routes.{op.bank.layer}": op.ids for op in uses}
    return Program(tuple(trace.ops), trace.inputs, outputs, lookups=trace.lookups), trace.state


def _trace_head(model: Model, x: Rows) -> dict[str, Tensor]:
    trace = x.trace

    def per_output(name: str, nbytes: int) -> Tensor:
        return trace.input(name, nbytes // 4, extent=Extent.OUTPUTS)

    selected = Tensor(x.tensor.width, extent=Extent.OUTPUTS)
    (x,) = trace.emit(ops.SelectRows(x.tensor, per_output("output_rows", 4), selected))
    logits = model.head(model.norm(x)).tensor
    settings = per_output("samplers", ops.SAMPLER.itemsize)
    adjustments = per_output("adjustments", ops.MAX_ADJUSTMENTS * ops.ADJUSTMENT.itemsize)
    masks = per_output("masks", 4 * -(-logits.width // 32))
    sampled = Tensor(1, np.int32, Extent.OUTPUTS)
    trace.emit(ops.Sample(logits, settings, adjustments, masks, sampled))
    return {"logits": logits, "sampled": sampled}
