"""Accuracy and agreement, counted record by record."""

from dataclasses import dataclass, field

from im2cube.evaluate.scoring import Record


@dataclass
class Accuracy:
    images: int = 0
    first: int = 0  # images whose class came first
    placed: int = 0  # images whose class was among the first five

    def add(self, label: int, top: list[int]) -> None:
        self.images += 1
        self.first += label in top[:1]
        self.placed += label in top

    @property
    def top1(self) -> float:
        return self.first / self.images

    @property
    def top5(self) -> float:
        return self.placed / self.images


@dataclass
class Tally:
    accuracies: list[Accuracy]  # one for each device
    skipped: list[Record] = field(default_factory=list)
    differing: list[Record] = field(default_factory=list)  # the devices' first classes differ

    def add(self, record: Record) -> None:
        if record.error:
            self.skipped.append(record)
            return
        for accuracy, top in zip(self.accuracies, record.top, strict=True):
            accuracy.add(record.label, top)
        if record.top[0][:1] != record.top[-1][:1]:
            self.differing.append(record)

    @property
    def images(self) -> int:
        return self.accuracies[0].images

    @property
    def seen(self) -> int:
        return self.images + len(self.skipped)

    @property
    def agreement(self) -> float:
        return 1 - len(self.differing) / self.images
