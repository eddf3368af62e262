"""Where routings were served."""

from dataclasses import dataclass


@dataclass  # every step makes several, and a frozen one takes nearly twice as long
class ExpertCounts:
    """Each choice of each row in each layer counts once."""

    hit: int = 0
    """In device memory already."""
    copied: int = 0
    """Copied to the device, and run there."""
    cpu: int = 0
    """Run on the CPU, from RAM."""
    disk: int = 0
    """Run on the CPU, after a read from the disk."""
    swapped: int = 0
    """Of the hits, those that --route-resident put in an absent expert's place."""

    @property
    def roads(self) -> dict[str, int]:
        return {"hit": self.hit, "copied": self.copied, "cpu": self.cpu, "disk": self.disk}

    @property
    def routings(self) -> int:
        return self.hit + self.copied + self.cpu + self.disk

    @property
    def hit_rate(self) -> float:
        return self.hit / self.routings if self.routings else 0.0

    def __add__(self, other: "ExpertCounts") -> "ExpertCounts":
        return self._plus(other, 1)

    def __sub__(self, other: "ExpertCounts") -> "ExpertCounts":
        return self._plus(other, -1)

    def _plus(self, other: "ExpertCounts", sign: int) -> "ExpertCounts":
        """Field by field, since every step does this and a loop over them is slower."""
        return ExpertCounts(
            self.hit + sign * other.hit,
            self.copied + sign * other.copied,
            self.cpu + sign * other.cpu,
            self.disk + sign * other.disk,
            self.swapped + sign * other.swapped,
        )
