"""What is known beforehand about the number of speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

MOST_SPEAKERS = 500


@dataclass(frozen=True)
class SpeakerCount:
    """`most` is None where there is no upper bound."""

    least: int = 1
    most: int | None = None

    @classmethod
    def given(cls, exact: int | None = None, least: int | None = None, most: int | None = None) -> Self:
        for number in (exact, least, most):
            if number is not None and (not isinstance(number, Integral) or isinstance(number, bool) or number < 1):
                raise UserError(f"a number of speakers is a whole number from 1 up, not {number!r}.")
        if (wanted := exact or least or 1) > MOST_SPEAKERS:
            raise UserError(f"a recording can be asked to have at most {MOST_SPEAKERS} speakers, not {wanted}.")
        if exact is not None:
            if least is not None or most is not None:
                raise UserError("give the number of speakers or bounds on it, not both.")
            return cls(exact, exact)
        if least is not None and most is not None and least > most:
            raise UserError(f"the least number of speakers, {least}, is above the greatest, {most}.")
        return cls(least or 1, most)

    def nearest(self, count: int) -> int:
        return max(min(count, self.most or count), self.least)

    def allows(self, count: int) -> bool:
        return self.nearest(count) == count

    def shared_out(self, sides: Sequence[Array]) -> list[int]:
        """How many speakers each side gets, from the speaking times of those that were found on it.

        The briefest speakers go first, and more go to the side with the most speech for each.
        """
        times = [sorted(side, reverse=True) for side in sides]
        wanted = self.nearest(sum(map(len, times)))
        counts = [len(side) for side in times]
        while sum(counts) > max(wanted, len(sides)):
            crowded = (side for side, count in enumerate(counts) if count > 1)
            counts[min(crowded, key=lambda side: times[side][counts[side] - 1])] -= 1
        while sum(counts) < wanted:
            counts[max(range(len(sides)), key=lambda side: sum(times[side]) / counts[side])] += 1
        return counts
