#!/usr/bin/env bash
# Create the project's environment, or finish one that was interrupted.
#
#   VENV=DIR          where to put it (default: .venv)
#   STACK=conda|pip   the route (default: conda if micromamba, mamba or conda is on the PATH)
#   STACK=upstream    the last OpenMMLab releases on torch 2.1, from conda packages, for the CPU
#   GPU=1|0           install CUDA builds or not (default: as before, or if nvidia-smi lists a GPU)
#   PYTHON=EXE        the interpreter of the pip route (default: python3)
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${VENV:-.venv}
[[ $venv == /* ]] || venv=$PWD/$venv
venv=${venv%/}
state=$venv/.mmext-setup # one file per finished step
creating=$venv.creating  # marks a half-made folder as ours to delete
pins=requirements/pins.txt
torch_cuda=12 # the major CUDA version of the pinned torch on PyPI, which nvcc must match

die() { echo "error: $*" >&2; exit 1; }
pip() { PIP_ROOT_USER_ACTION=ignore "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }
pinned() { sed -n "s/^$1==//p" "$pins"; }
gpu_in_view() { [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]; }
ops_link() { grep -qs "$1" "$venv"/lib/python3*/site-packages/mmcv/_ext*.so; } # LIBRARY

step() { # NAME KEY: run the function NAME unless it has finished with the same KEY
    [[ $(cat "$state/$1" 2>/dev/null) == "$2" ]] && return
    echo "==> ${1//_/ }"
    "$1"
    echo "$2" >"$state/$1"
}

choose_device() { # sets gpu. An environment keeps its kind, whichever node of a cluster this is.
    [[ ${GPU:-0} == [01] ]] || die "GPU must be 1 or 0, got '$GPU'."
    gpu=0
    if [[ ${stack:-${STACK:-}} == upstream ]]; then
        return
    elif [[ -n ${GPU:-} ]]; then
        gpu=$GPU
    elif ops_link libc10_cuda || [[ -f $state/wants_cuda ]]; then
        gpu=1
    elif [[ -n $stack ]] && ops_link libc10; then
        ! gpu_in_view || echo "$venv is built for the CPU. For this machine's GPU, run: make env GPU=1"
    elif gpu_in_view; then
        gpu=1
    else
        echo "No GPU is in view, so this is for the CPU. On a login node, set GPU=1."
    fi
}

check_pip_route() {
    local other="Or install micromamba: that route compiles nothing."
    [[ -z $conda ]] || other=
    "${PYTHON:-python3}" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        die "Python 3.10 or later with venv is needed (Debian: apt install python3-venv), or set PYTHON=EXE. $other"
    command -v "${CXX:-c++}" >/dev/null ||
        die "mmcv's ops need a C++ compiler (Debian: apt install g++). $other"
    "${PYTHON:-python3}" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
        die "mmcv's ops need Python's headers (Debian: apt install python3-dev). $other"
    [[ $gpu == 0 ]] || check_nvcc
}

check_nvcc() { # sets nvcc_release. It looks where torch will.
    local home=${CUDA_HOME:-${CUDA_PATH:-}} nvcc
    nvcc=${home:+$home/bin/nvcc}
    [[ -n $nvcc ]] || nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
    local remedy="Install a CUDA $torch_cuda toolkit and set CUDA_HOME to it, or set GPU=0 for the CPU."
    [[ -x $nvcc ]] || die "mmcv's CUDA ops need nvcc, which is not at $nvcc. $remedy"
    nvcc_release=$("$nvcc" --version | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p')
    [[ $nvcc_release == "$torch_cuda".* ]] ||
        die "$nvcc is CUDA $nvcc_release, but torch $(pinned torch) needs CUDA $torch_cuda to compile mmcv's ops. $remedy"
}

choose_prebuilt_packages() { # sets base, vision and mmcv
    local build=cpu_mkl mmcv_build=cpu
    [[ $(uname -sm) == "Linux x86_64" ]] || build=cpu
    if [[ $gpu == 1 ]]; then
        build=cuda mmcv_build=cuda
        gpu_in_view || export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-12.9}
    fi
    base=("${forge[@]}" python=3.11 "pytorch=$(pinned torch)=$build*")
    vision="torchvision=$(pinned torchvision)" mmcv="mmcv=2.2.0=$mmcv_build*"
}

prebuilt_packages_solve() {
    "$conda" create --dry-run -p "$venv.trial" "${base[@]}" "$vision" "$mmcv" >/dev/null
}

choose_route() { # sets stack, and changes nothing on disk
    stack=${STACK:-$([[ -n $conda ]] && echo conda || echo pip)}
    [[ $stack =~ ^(conda|pip|upstream)$ ]] || die "STACK must be conda, pip or upstream, got '$stack'."
    [[ $stack == pip || -n $conda ]] || die "STACK=$stack needs micromamba, mamba or conda on the PATH."
    [[ $stack != conda ]] || choose_prebuilt_packages
    if [[ $stack == conda && $gpu == 1 ]] && ! prebuilt_packages_solve; then
        [[ -z ${STACK:-} ]] || die "conda-forge's CUDA packages do not solve here. Leave STACK out to go on with pip."
        echo "conda-forge's CUDA packages do not solve here, so pip is used instead."
        stack=pip
    fi
    [[ $stack != pip ]] || check_pip_route
}

create_environment() {
    touch "$creating"
    rm -rf "$venv"
    if [[ $stack == conda ]]; then
        echo "Setting up $venv from prebuilt packages: about 2 minutes and 3 GB, more for a GPU."
        "$conda" create -p "$venv" "${base[@]}" "$vision" pip
        # Its dependencies would bring upstream mmengine, which has the same import name as OneDL's.
        "$conda" install --no-deps -p "$venv" "${base[@]}" "$mmcv"
    elif [[ $stack == upstream ]]; then
        echo "Setting up $venv with upstream's toolboxes, for the CPU: about 3 minutes and 4 GB."
        "$conda" create -p "$venv" "${forge[@]}" python=3.10 pip \
            "pytorch=2.1=cpu*" torchvision=0.16 "mmcv=2.1.0=cpu*" "numpy<2"
    else
        echo "Setting up $venv with pip: about 15 minutes and 8 GB, more for a GPU, since mmcv's ops compile."
        [[ -n $conda ]] || echo "With micromamba, mamba or conda on the PATH it takes about 2 minutes."
        "${PYTHON:-python3}" -m venv "$venv"
    fi
    mkdir -p "$state"
    [[ $gpu == 0 ]] || touch "$state/wants_cuda" # for the call that finishes an interrupted set-up
    echo "$stack" >"$state/stack"
}

install_torch() { pip install -c "$pins" torch torchvision ninja setuptools wheel packaging numpy; }

compile_mmcv() (
    export FORCE_CUDA=$gpu PATH=$venv/bin:$PATH
    if [[ $gpu == 0 ]]; then
        export CUDA_VISIBLE_DEVICES= # mmcv compiles CUDA ops whenever torch sees a GPU
    else
        check_nvcc
        if [[ -z ${TORCH_CUDA_ARCH_LIST:-} ]] &&
            ! { gpu_in_view && "$venv/bin/python" -c 'import torch; exit(not torch.cuda.is_available())'; }; then
            # torch would ask the visible GPUs. These are V100 to H100 and, if nvcc knows it, Blackwell.
            export TORCH_CUDA_ARCH_LIST="7.0;7.5;8.0;8.6;9.0+PTX"
            ((${nvcc_release#*.} < 8)) || TORCH_CUDA_ARCH_LIST+=";10.0;12.0"
            echo "Compiling for $TORCH_CUDA_ARCH_LIST. It is faster with TORCH_CUDA_ARCH_LIST set to your GPUs' alone."
        fi
    fi
    # Built in isolation, or taken from pip's cache of such a build, mmcv silently has no ops.
    pip install -c "$pins" --no-build-isolation --no-cache-dir --force-reinstall --no-deps onedl-mmcv
)

install_packages() {
    # conda-forge's mmcv asks for upstream mmengine by name, which pip would report as a conflict.
    pip install -q -c "$pins" --no-warn-conflicts -e ".[$toolboxes,dev]"
    # The toolboxes ask for opencv-python, which needs libGL. Both builds provide cv2; the last one wins.
    pip install -q -c "$pins" --force-reinstall --no-deps opencv-python-headless
    "$venv/bin/python" -c 'import mmcv.ops; import mmext_mrmae.detection, mmext_spcl.plugin, mmext_svf.plugin' ||
        die "the installed toolboxes do not import. Delete $venv and run this again."
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
forge=(-y -q --override-channels -c conda-forge)
stack=$(cat "$state/stack" 2>/dev/null || true)
if [[ -n $stack ]]; then
    [[ ${STACK:-$stack} == "$stack" ]] || die "$venv was made by the $stack route. Delete it or set VENV=DIR."
else
    [[ ! -e $venv || -e $creating ]] || die "$venv exists and was not made by this script. Move it or set VENV=DIR."
fi
choose_device
[[ $gpu == 1 ]] || rm -f "$state/wants_cuda"

if [[ -z $stack ]]; then
    choose_route
    create_environment
elif [[ $gpu == 1 && ! -f $state/wants_cuda ]] && ! ops_link libc10_cuda; then # made for the CPU
    if [[ $stack == pip ]]; then # whose torch is a CUDA build already
        check_nvcc
        rm -f "$state/compile_mmcv"
        touch "$state/wants_cuda"
    else
        choose_route
        [[ ! -e $venv.cpu ]] || die "$venv.cpu is in the way. Move or delete it."
        mv "$venv" "$venv.cpu"
        echo "The CPU environment, with any packages that you added, is kept as $venv.cpu."
        create_environment
    fi
fi
rm -f "$creating"

toolboxes=onedl
if [[ $stack == upstream ]]; then
    toolboxes=upstream pins=requirements/upstream.txt
elif [[ $stack == pip ]]; then
    step install_torch "$(pinned torch)"
    step compile_mmcv "$(pinned onedl-mmcv)"
fi
step install_packages "$PWD $(cat "$pins" pyproject.toml | cksum)"
