"""Reads a board's temperature, throttling and power supply from Linux's sysfs."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedrig_core.net.rig_pb2 import Health

SYSFS = Path("/sys")
# Of the Raspberry Pi firmware's flags. Higher bits tell of the time since boot, which may be months.
_UNDER_VOLTAGE_NOW = 0b0001
_SLOWED_NOW = 0b1110  # frequency capped, throttled, or at the soft temperature limit


def read_sensors(root: Path) -> Health:
    """Leaves out what the system does not expose. The temperature is that of the hottest zone."""
    thermal, platform = root / "class" / "thermal", root / "devices" / "platform"
    millidegrees = _numbers(thermal.glob("thermal_zone*/temp"))
    files = (path for depth in ("", "*/") for path in platform.glob(f"{depth}*firmware/get_throttled"))
    flags = _numbers(files, base=16)
    # A Pi 5 may have no such file. The kernel's own monitors tell most of the same.
    coolers = [
        path.with_name("cur_state") for path in _reading(thermal.glob("cooling_device*/type"), "cpufreq")
    ]
    monitors = _reading((root / "class" / "hwmon").glob("*/name"), "rpi_volt")
    slowed = [each & _SLOWED_NOW for each in flags] + _numbers(coolers)
    starved = [each & _UNDER_VOLTAGE_NOW for each in flags]
    starved += _numbers(path.with_name("in0_lcrit_alarm") for path in monitors)
    return Health(
        temperature_c=max(millidegrees) / 1000 if millidegrees else None,
        throttled=any(slowed) if slowed else None,
        under_voltage=any(starved) if starved else None,
    )


def _reading(paths: Iterable[Path], word: str) -> list[Path]:
    return [path for path in paths if word in _text(path)]


def _numbers(paths: Iterable[Path], base: int = 10) -> list[int]:
    found = []
    for path in paths:
        with suppress(ValueError):
            found.append(int(_text(path), base))
    return found


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii", errors="replace")
    except OSError:  # a sensor that is switched off fails when it is read
        return ""
