"""``tools/setup_env.sh`` on machines of several kinds, whose programs only note their calls."""

import shutil
import subprocess

import pytest

from tests.helpers import REPO

# Each begins by logging its call. mmcv's ops are a file that names the libraries they would link.
PROGRAMS = dict(
    python3="""
        home=$(dirname "$0")/.. ops=lib/python3.11/site-packages/mmcv
        case $* in
        "-m venv"*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
        *" onedl-mmcv")
            [ -z "$INTERRUPT" ] || exit 1
            echo "compiled for: $TORCH_CUDA_ARCH_LIST" >>"$LOG"
            mkdir -p "$home/$ops" && echo libc10.so >"$home/$ops/_ext.so"
            # The test in mmcv's setup.py.
            if [ "$FORCE_CUDA" = 1 ] || { nvidia-smi && [ "${CUDA_VISIBLE_DEVICES-0}" ]; }; then
                echo libc10_cuda.so >>"$home/$ops/_ext.so"
            fi ;;
        esac
    """,
    micromamba="""
        case $* in *=cuda*) [ -z "$UNSOLVABLE" ] || exit 1 ;; esac
        case $* in *--dry-run*) exit ;; *mmcv*=cuda*) linked=libc10_cuda ;; *) linked=libc10 ;; esac
        while [ "$1" != -p ]; do shift; done
        mkdir -p "$2/bin" "$2/lib/python3.11/site-packages/mmcv"
        cp "$(dirname "$0")/python3" "$2/bin/python"
        echo $linked.so >"$2/lib/python3.11/site-packages/mmcv/_ext.so"
    """,
    nvcc='echo "Cuda compilation tools, release ${NVCC:-12.8}, V0"',
    **{"nvidia-smi": '[ "$GPUS" ] && echo "GPU 0: NVIDIA H100"', "c++": ""},
)
TOOLS = ["cat", "cksum", "cp", "dirname", "grep", "mkdir", "mv", "rm", "sed", "touch", "uname"]


class Machine:
    """A checkout, and a PATH that holds nothing of the real machine but a few basic tools."""

    def __init__(self, root, conda):
        self.root, self.venv, self.bin = root, root / ".venv", root / "machine/bin"
        for name in ("tools", "requirements"):
            shutil.copytree(REPO / name, root / name)
        shutil.copy(REPO / "pyproject.toml", root)
        self.bin.mkdir(parents=True)
        for name in TOOLS:
            (self.bin / name).symlink_to(shutil.which(name))
        for name in PROGRAMS.keys() - (set() if conda else {"micromamba"}):
            (self.bin / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"$LOG"\n{PROGRAMS[name]}')
            (self.bin / name).chmod(0o755)

    def set_up(self, error=None, **variables):
        """Return the calls that install or compile something."""
        log = self.root / "log"
        log.write_text("")
        result = subprocess.run(
            [shutil.which("bash"), self.root / "tools/setup_env.sh"],
            env=dict(PATH=str(self.bin), LOG=str(log), **variables),
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == (error is not None), result.stderr
        assert (error or "") in result.stderr
        self.output = result.stdout
        calls = [line for line in log.read_text().splitlines() if "--dry-run" not in line]
        return [c for c in calls if any(word in c for word in (" install", "create", "compiled"))]

    @property
    def has_cuda_ops(self):
        return "cuda" in next(self.venv.rglob("_ext.so")).read_text()


@pytest.fixture(params=[False, True], ids=["pip", "conda"])
def machine(request, tmp_path):
    return Machine(tmp_path, conda=request.param)


@pytest.mark.parametrize(
    ("variables", "cuda"),
    [({}, False), (dict(GPUS="1"), True), (dict(GPU="1"), True), (dict(GPU="0", GPUS="1"), False)],
)
def test_it_builds_for_the_device_asked_for_and_only_once(machine, variables, cuda):
    machine.set_up(**variables)
    assert machine.has_cuda_ops == cuda
    for _ in range(2):
        for later in (variables, {}, dict(GPUS="1"), dict(GPU="0")):
            assert machine.set_up(**later) == []
        # Version 0.1.0 kept no note of the device.
        (machine.venv / ".mmext-setup/wants_cuda").unlink(missing_ok=True)


def test_asking_for_a_gpu_later_rebuilds(machine):
    machine.set_up()
    (machine.venv / "added").touch()
    machine.set_up(GPUS="1")
    assert "make env GPU=1" in machine.output
    machine.set_up(GPU="1")
    assert machine.has_cuda_ops
    assert list(machine.root.glob(".venv*/added"))
    assert machine.set_up(GPU="1") == []


@pytest.mark.parametrize(
    ("variables", "targets"),
    [
        (dict(NVCC="12.4"), "7.0;7.5;8.0;8.6;9.0+PTX"),
        (dict(NVCC="12.8"), "7.0;7.5;8.0;8.6;9.0+PTX;10.0;12.0"),
        (dict(TORCH_CUDA_ARCH_LIST="8.0"), "8.0"),
        (dict(GPUS="1"), ""),  # torch asks the GPU
    ],
)
def test_a_login_node_compiles_for_the_usual_gpus(tmp_path, variables, targets):
    assert f"compiled for: {targets}" in Machine(tmp_path, False).set_up(GPU="1", **variables)


def test_an_interrupted_set_up_remembers_the_gpu(tmp_path):
    machine = Machine(tmp_path, conda=False)
    machine.set_up(error="", GPU="1", INTERRUPT="1")
    machine.set_up()
    assert machine.has_cuda_ops


def test_packages_that_do_not_solve_lead_to_pip(tmp_path):
    machine = Machine(tmp_path, conda=True)
    assert not any("micromamba" in call for call in machine.set_up(GPU="1", UNSOLVABLE="1"))
    assert machine.has_cuda_ops
    assert machine.set_up() == []


def test_a_failed_change_to_the_gpu_leaves_the_environment_as_it_was(machine):
    machine.set_up()
    assert machine.set_up("is CUDA 13.0", GPU="1", UNSOLVABLE="1", NVCC="13.0") == []
    assert machine.set_up() == []


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (dict(STACK="pip", CXX="absent"), "apt install g++"),
        (dict(STACK="pip", GPUS="1", NVCC="13.0"), "is CUDA 13.0, but torch 2.10.0 needs CUDA 12"),
        (dict(STACK="pip", GPU="1", CUDA_HOME="absent"), "not at absent/bin/nvcc"),
        (dict(STACK="conda", GPU="1", UNSOLVABLE="1"), "Leave STACK out"),
        (dict(GPU="yes"), "GPU must be 1 or 0"),
        (dict(VENV="tools"), "not made by this script"),
    ],
)
def test_an_obstacle_is_named_before_anything_changes(tmp_path, variables, cause):
    machine = Machine(tmp_path, conda=True)
    before = set(tmp_path.rglob("*"))
    assert machine.set_up(cause, **variables) == []
    assert set(tmp_path.rglob("*")) == before | {tmp_path / "log"}
