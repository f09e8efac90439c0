"""Choosing the device, and what a GPU must prove before it is used."""

import pytest
import torch

import rlfleet
from rlfleet.engine import devices
from tests.support.processes import write_spec
from tests.support.studies import command, entries, run, study, training

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without one")


def gpu_of(store):
    ((_, _, record),) = entries(store)
    return record.provenance["gpu"]


@pytest.mark.parametrize(
    ("cuda", "driver", "advice"),
    [
        ("13.0", "535.230.02", ["driver is 535.230.02", "driver 580 or later", "TORCH=cu126"]),
        ("12.6", "470.1", ["driver is 470.1", "driver 525 or later"]),
        (None, "580.1", ["build for CPUs", "TORCH=cuda"]),
        ("13.0", None, ["No NVIDIA driver", "device plug-in"]),
    ],
)
def test_a_failure_names_the_driver_and_the_image(tmp_path, monkeypatch, cuda, driver, advice):
    def refuse(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old. Please update it.")

    monkeypatch.setattr(devices, "_DRIVER_FILE", tmp_path / "version")
    if driver:
        (tmp_path / "version").write_text(f"NVRM version: NVIDIA UNIX x86_64 Module  {driver}  Tue")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch, "ones", refuse)
    with pytest.raises(devices.UnusableGpu) as raised:
        devices.prove_gpu()
    assert [each for each in ["is too old", *advice] if each not in str(raised.value)] == []


@needs_no_gpu
def test_cuda_is_refused_where_there_is_none_and_a_spec_with_gpus_runs_anyway(tmp_path, store):
    spec = write_spec(tmp_path, study(spec={"resources": {"gpus": 1}}, agents=training()))
    refused = command("run", spec, "--store", store, "--workers", 0, "--device", "cuda")
    assert refused.status == 1 and "Torch cannot use the GPU" in refused.stderr
    assert run(spec, store).computed == 1


def test_an_unknown_device_is_bad_input(store):
    with pytest.raises(rlfleet.RlfleetError, match="Did you mean 'cuda'"):
        run(study(agents=training()), store, device="cuda:0")


@needs_gpu
def test_the_user_chooses_between_cpu_and_cuda(tmp_path):
    for device in ("cpu", "cuda"):
        run(study(agents=training()), tmp_path / device, device=device)
    assert gpu_of(tmp_path / "cpu") is None
    assert gpu_of(tmp_path / "cuda") == torch.cuda.get_device_name()


@needs_gpu
def test_a_convolution_on_cuda_is_as_precise_as_on_a_cpu():
    devices.prove_gpu()
    torch.manual_seed(0)
    images, kernels = torch.randn(32, 64, 20, 20), torch.randn(64, 64, 3, 3)
    exact = torch.conv2d(images.double(), kernels.double())
    error = (torch.conv2d(images.cuda(), kernels.cuda()).cpu() - exact).abs().max()
    assert error < 1e-3  # TF32 errs by some 0.03 here
