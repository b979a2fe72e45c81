"""Seeded choices."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, options: Sequence[T], most: int = 2) -> list[T]:
        """From one to `most` of the options."""
        return self.sample(options, self.randint(1, most))
