"""Lowers a run's speed when its host falls behind, and raises it again when the host keeps up."""

LOWEST_SHARE = 1 / 16
_MOST_ROUNDS_BEFORE_RISING = 4


class SpeedControl:
    """Holds the share of the first speed at which tasks now run.

    Only a try shows whether the host is free again. So after each try that fails, it waits twice as long.
    """

    def __init__(self) -> None:
        self.share = 1.0
        self._sound_rounds, self._rounds_before_rising = 0, 1
        self._has_just_risen = False

    def fall_behind(self) -> None:
        if self._has_just_risen:
            self._rounds_before_rising = min(2 * self._rounds_before_rising, _MOST_ROUNDS_BEFORE_RISING)
        self.share, self._sound_rounds, self._has_just_risen = max(self.share / 2, LOWEST_SHARE), 0, False

    def keep_up(self) -> None:
        if self._has_just_risen:
            self._rounds_before_rising = 1
        self._sound_rounds += 1
        self._has_just_risen = self.share < 1 and self._sound_rounds >= self._rounds_before_rising
        if self._has_just_risen:
            self.share, self._sound_rounds = 2 * self.share, 0
