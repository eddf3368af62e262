import pytest

from scripts import backends


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (["run"], {}, {"auto"}),
        (["run", "--backend", "cuda"], {}, {"cuda"}),
        (["run", "--backend=opencl"], {}, {"opencl"}),
        (["run", "--device", "cuda:0=8GiB", "--device=opencl:1"], {}, {"cuda", "opencl"}),
        (["serve", "--device", "cuda:0", "--helper", "sycl:0=8GiB"], {}, {"cuda", "sycl"}),
        (["serve", "--vision-device=opencl:0"], {}, {"auto", "opencl"}),
        (["run"], {"ESKER_BACKEND": "opencl"}, {"opencl"}),
        (["run", "--backend", "cpu"], {"ESKER_BACKEND": "cuda"}, {"cpu"}),
        (["run", "-p", "what does --backend cuda do?"], {}, {"auto"}),
        (["run", "--", "--backend=cuda"], {}, {"auto"}),
        (["run", "--backend"], {}, {"auto"}),
    ],
)
def test_named_backends(arguments, variables, expected):
    assert backends.named_backends(arguments, variables) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("8.6, 580.65.06", "cuda13"),
        ("7.5, 590.44\n12.0, 590.44", "cuda13"),
        ("8.6, 575.57.08", "cuda12"),
        ("8.9, 580.65.06\n6.1, 580.65.06", "cuda12"),
        ("7.0, 580.65.06", "cuda12"),
        ("8.6, 515.105.01", None),
        ("No devices were found", None),
        ("[N/A], 580.65.06", None),
    ],
)
def test_one_cuda_covers_every_card_and_the_driver(tmp_path, monkeypatch, capsys, answer, expected):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\necho '{answer}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert backends.cuda_group() == expected
    assert bool(capsys.readouterr().err) == (expected is None)


@pytest.mark.parametrize(("library", "found"), [("libm.so.6", True), ("libgone.so.1", False)])
def test_an_opencl_entry_counts_only_if_its_library_loads(tmp_path, monkeypatch, library, found):
    (tmp_path / "vendor.icd").write_text(f"{library}\n")
    monkeypatch.setattr(backends, "OPENCL_VENDORS", tmp_path)
    monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    assert backends.has_opencl_driver() == found


@pytest.mark.parametrize(("versions", "group"), [([], None), ([0], None), ([0, 110000], "hip")])
def test_an_amd_card_is_found_but_not_a_processor(tmp_path, monkeypatch, versions, group):
    monkeypatch.setattr(backends, "AMD_NODES", tmp_path)
    (tmp_path / "unreadable/properties").mkdir(parents=True)
    before = backends.machine_state()
    for node, version in enumerate(versions):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(f"simd_id 1\ngfx_target_version {version}\n")
    assert backends.worth_searching().get("hip", lambda: None)() == group
    assert (backends.machine_state() != before) == bool(group)
