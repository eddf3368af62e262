from esker.host import storage_root
from esker_simt import cached_binary


def test_a_kernel_is_built_once_and_again_if_its_file_is_damaged():
    builds = []

    def build():
        builds.append(b"code %d" % len(builds))
        return builds[-1]

    assert [cached_binary("key", build) for _ in range(2)] == [b"code 0"] * 2
    [path] = (storage_root() / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cached_binary("key", build) == b"code 1"
    assert cached_binary("another", build) == b"code 2"
