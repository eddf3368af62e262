"""What is measured, as data. A new row of the comparison is one more entry in WORKLOADS."""

from dataclasses import dataclass, replace
from pathlib import Path

MIB = 1 << 20
GIB = 1 << 30
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
REAL_TEXT = Path(__file__).with_name("text.txt")


@dataclass(frozen=True)
class ModelFile:
    name: str
    synth: tuple[str, ...] = ()  # synth.py's build and options, for random weights
    source: str = ""  # or what `esker pull` fetches, for real ones


@dataclass(frozen=True)
class Steps:
    """Token counts: the prompt, then untimed steps, then timed ones."""

    prompt: int
    warm: int
    decode: int

    @property
    def total(self) -> int:
        return self.prompt + self.warm + self.decode


@dataclass(frozen=True)
class PeerSetting:
    chunk: int = 512
    flash: bool = True
    cpu_share: float = 0.0  # of the expert cache's misses
    cache: int | None = None  # MiB of expert cache; None is as much as the budget allows

    def __str__(self) -> str:
        text = f"chunk={self.chunk},flash={int(self.flash)}"
        text += f",cpu_share={self.cpu_share:g}" if self.cpu_share else ""
        return text + (f",cache={self.cache}" if self.cache is not None else "")

    @classmethod
    def parse(cls, text: str) -> "PeerSetting":
        setting = cls()
        for pair in text.split(","):
            match pair.split("="):
                case ["chunk", value] if int(value) > 0:
                    setting = replace(setting, chunk=int(value))
                case ["flash", "0" | "1" as value]:
                    setting = replace(setting, flash=value == "1")
                case ["cpu_share", value] if 0 <= float(value) <= 1:
                    setting = replace(setting, cpu_share=float(value))
                case ["cache", value] if int(value) >= 0:
                    setting = replace(setting, cache=int(value))
                case _:
                    raise ValueError(f"{pair!r} is not a setting of llama.cpp's")
        return setting


@dataclass(frozen=True)
class Workload:
    files: tuple[ModelFile, ...]
    steps: Steps
    threads: int
    context: int
    peer_settings: tuple[PeerSetting, ...]
    backend: str = "cpu"
    vram: int | None = None  # bytes; on a card, None means that the whole model goes there
    ram: int | None = None  # bytes that the machine is left with; each run then starts cold
    sweep: Steps | None = None  # a shorter run, only to rank the peer's settings

    @property
    def on_card(self) -> bool:
        return self.backend != "cpu"


def _on_card(file: ModelFile, vram: int | None) -> Workload:
    # Large chunks read prompts fastest; small ones leave the most room for the cache.
    chunks = tuple(PeerSetting(chunk=chunk) for chunk in (8192, 2048, 512))
    shares = tuple(PeerSetting(chunk=512, cpu_share=share) for share in (0.4, 0.6, 0.8))
    return Workload(
        files=(file,),
        steps=Steps(prompt=8192, warm=256, decode=768),
        threads=8,
        context=32768,
        backend="cuda",
        vram=vram,
        peer_settings=chunks + shares if vram else chunks,
        sweep=Steps(prompt=8192, warm=32, decode=96),
    )


def _flash(build: str) -> ModelFile:
    return ModelFile(f"qwen4exp-{build}.gguf", synth=(f"qwen4exp:{build}", "--ple-rows", "4000000"))


WORKLOADS = {
    "granite-cpu": Workload(
        files=(
            ModelFile("granite-Q4_K_M.gguf", source=f"{GRANITE}:Q4_K_M"),
            ModelFile("granite-Q8_0.gguf", source=f"{GRANITE}:Q8_0"),
        ),
        steps=Steps(prompt=512, warm=16, decode=128),
        threads=2,
        context=1024,
        peer_settings=(PeerSetting(flash=True), PeerSetting(flash=False)),
    ),
    "flash-cpu": Workload(
        files=(ModelFile("qwen4exp-8.gguf", synth=("qwen4exp", "--layers", "8", "--ple-hole")),),
        steps=Steps(prompt=512, warm=16, decode=64),
        threads=2,
        context=1024,
        peer_settings=(PeerSetting(flash=True), PeerSetting(flash=False)),
    ),
    "flash-half-ram": Workload(
        files=(ModelFile("qwen4exp-16.gguf", synth=("qwen4exp", "--layers", "16", "--ple-hole")),),
        steps=Steps(prompt=512, warm=16, decode=64),
        threads=2,
        context=1024,
        peer_settings=(PeerSetting(flash=True), PeerSetting(flash=False)),
        ram=5400 * MIB,
    ),
    "flash-12": _on_card(_flash("Q2_0"), 12 * GIB),
    "flash-iq3-12": _on_card(_flash("IQ3_XXS"), 12 * GIB),
    "flash-resident": _on_card(_flash("Q2_0"), None),
    "qwen36-8": _on_card(ModelFile("qwen35moe.gguf", synth=("qwen35moe",)), 8 * GIB),
    "qwen3-8": _on_card(ModelFile("qwen3moe.gguf", synth=("qwen3moe",)), 8 * GIB),
}
