"""PennyLane's own tests of a device, which `pl-device-test` runs. docs/pennylane.md lists what they skip."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

pytest.importorskip("pennylane")
pytest.importorskip("flaky")
pytest.importorskip("pytest_mock")

from pennylane.devices.tests import get_device_tests

from pennylane_plugin.support import why_no_jax

# Tests for the other mode of shots, for another way of differentiating, or for PennyLane's old interface.
NOT_FOR_THIS_RUN = "analytic|[Ss]hots|only works with|old (device )?interface"
UNSUPPORTED = "Qutrit|CVNeural|Interferometer|(Displacement|Squeezing)Embedding|CustomMeasurement"


@pytest.mark.parametrize("shots", [None, 20_000])
def test_the_device_passes_pennylane_s_tests(shots, tmp_path):
    report = tmp_path / "report.xml"
    # Some tolerances are one standard deviation, so not every seed passes, on `default.qubit` either.
    options = ["--device=qdp", f"--shots={shots}", "--device-kwargs", "seed=2", f"--junitxml={report}"]
    if why_no_jax():
        options += ["-k", "not jax"]
    command = [sys.executable, "-m", "pytest", get_device_tests(), "-q", "--tb=short", "-p", "no:cacheprovider"]
    run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-10_000:] + run.stderr
    cases = list(ElementTree.parse(report).iter("testcase"))
    skipped = [(case.get("classname") + case.get("name"), skip) for case in cases for skip in case.iter("skipped")]
    unexpected = [
        (name, skip.get("message"))
        for name, skip in skipped
        if not re.search(UNSUPPORTED, name) and not re.search(NOT_FOR_THIS_RUN, skip.get("message"))
    ]
    assert unexpected == []
    assert len(cases) - len(skipped) > 350
