import pytest

from fedrig_client.board.sensors import read_sensors
from fedrig_core.net.rig_pb2 import Health, Hello
from fedrig_server.network.remote import RemoteWorker

ZONE, FLAGS = "class/thermal/thermal_zone0/temp", "devices/platform/soc/soc:firmware/get_throttled"
MONITORS = {
    "class/hwmon/hwmon0/name": "cpu_thermal",
    "class/hwmon/hwmon0/in0_lcrit_alarm": "1",
    "class/hwmon/hwmon2/name": "rpi_volt",
    "class/thermal/cooling_device0/type": "pwm-fan",
    "class/thermal/cooling_device0/cur_state": "3",
}
COOLER = {
    "class/thermal/cooling_device1/type": "cpufreq-cpu0",
    "class/thermal/cooling_device1/cur_state": "2",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (None, None, None)),
        ({ZONE: "48686", FLAGS: "0"}, (48.686, False, False)),
        ({FLAGS: "50000"}, (None, False, False)),  # once since boot, and not now
        ({FLAGS: "50005"}, (None, True, True)),
        ({FLAGS: "80008"}, (None, True, False)),
        ({ZONE: "-5000", ZONE.replace("0", "1"): "", FLAGS: "?"}, (-5.0, None, None)),
        ({ZONE: "40000", ZONE.replace("0", "1"): "71000"}, (71.0, None, None)),
        ({**MONITORS, "class/hwmon/hwmon2/in0_lcrit_alarm": "0"}, (None, None, False)),
        ({**MONITORS, **COOLER, "class/hwmon/hwmon2/in0_lcrit_alarm": "1"}, (None, True, True)),
    ],
)
def test_sysfs_is_read_as_far_as_it_goes(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    temperature_c, throttled, under_voltage = expected
    health = Health(temperature_c=temperature_c, throttled=throttled, under_voltage=under_voltage)
    assert read_sensors(tmp_path) == health


def test_a_reading_that_is_no_number_is_not_recorded():
    worker = RemoteWorker(0, Hello(), "", None, None)
    for temperature_c in (40, 41, float("nan"), float("inf")):
        worker.note_health(Health(temperature_c=temperature_c))
    assert (worker.health.temperature_c, worker.health.throttled) == (41, None)
