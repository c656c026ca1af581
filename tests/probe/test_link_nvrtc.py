import pytest

from harness.probe.link_nvrtc import link_nvrtc


@pytest.mark.parametrize(
    ("cudnn", "nvrtc"),
    [
        ("nvidia/cudnn/lib", "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"),
        ("nvidia/cudnn/lib", "nvidia/cu13/lib/libnvrtc.so.13"),
        ("torch/lib", "torch/lib/libnvrtc-672ee683.so.11.2"),
    ],
)
def test_the_unversioned_name_stands_beside_cudnn(tmp_path, cudnn, nvrtc):
    library = tmp_path / nvrtc
    others = [
        library.with_name("libnvrtc-builtins.so.11.7"),
        library.with_name("libnvrtc.alt.so.13"),
    ]
    for path in (library, *others, tmp_path / cudnn / "libcudnn.so.8"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    link_nvrtc(str(tmp_path))
    assert (tmp_path / cudnn / "libnvrtc.so").resolve() == library
    assert (tmp_path / cudnn / "libnvrtc-builtins.so.11.7").exists()
