"""The settings that let the containers work on machines other than the one that tests them."""

import re

import yaml

from fedrig_core.resources import ROOT


def image_variables():
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text(encoding="utf-8").replace("\\\n", " ")
    pairs = " ".join(re.findall(r"^ENV (.*)", dockerfile, re.MULTILINE)).split()
    return dict(pair.split("=", 1) for pair in pairs)


def test_openssl_does_not_trust_the_instructions_that_an_arm_virtual_machine_advertises():
    assert image_variables()["OPENSSL_armcap"] == "0"


def test_pytorchs_allocator_on_arm_gives_freed_memory_back():
    assert image_variables()["MIMALLOC_PURGE_DELAY"] == "0"


def test_the_devices_network_has_ethernets_mtu_whatever_the_engines_default():
    networks = yaml.safe_load((ROOT / "compose.yaml").read_text(encoding="utf-8"))["networks"]
    assert networks["devices"]["driver_opts"] == {"com.docker.network.driver.mtu": "1500"}
