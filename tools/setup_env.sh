#!/usr/bin/env bash
# Create the project's environment, or finish one that was interrupted.
#
#   VENV=DIR          where to put it (default: .venv)
#   STACK=conda|pip   the route (default: conda if micromamba, mamba or conda is on the PATH)
#   STACK=upstream    the last OpenMMLab releases on torch 2.1, from conda packages, for the CPU
#   GPU=1|0           install CUDA builds or not (default: if nvidia-smi lists a GPU)
#   PYTHON=EXE        the interpreter of the pip route (default: python3)
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${VENV:-.venv}
[[ $venv == /* ]] || venv=$PWD/$venv
venv=${venv%/}
state=$venv/.mmext-setup # one file per finished step
creating=$venv.creating  # marks a half-made folder as ours to delete
pins=requirements/pins.txt

die() { echo "error: $*" >&2; exit 1; }
pip() { PIP_ROOT_USER_ACTION=ignore "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }
pinned() { sed -n "s/^$1==//p" "$pins"; }
has_gpu() { [[ ${GPU:-} == 1 || (-z ${GPU:-} && $(nvidia-smi -L 2>/dev/null) == GPU*) ]]; }

step() { # NAME KEY: run the function NAME unless it has finished with the same KEY
    [[ $(cat "$state/$1" 2>/dev/null) == "$2" ]] && return
    echo "==> ${1//_/ }"
    "$1"
    echo "$2" >"$state/$1"
}

check_pip_route() {
    "${PYTHON:-python3}" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        die "Python 3.10 or later with venv is needed (Debian: apt install python3-venv). Set PYTHON=EXE, or install micromamba."
    command -v "${CXX:-c++}" >/dev/null ||
        die "mmcv's ops need a C++ compiler (Debian: apt install g++). Or install micromamba: that route compiles nothing."
    "${PYTHON:-python3}" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
        die "mmcv's ops need Python's headers (Debian: apt install python3-dev). Or install micromamba: that route compiles nothing."
    if has_gpu && ! command -v nvcc >/dev/null && [[ ! -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; then
        die "mmcv's CUDA ops need nvcc (install the CUDA 12 toolkit, or set CUDA_HOME). Or install micromamba: that route compiles nothing."
    fi
}

create_environment() {
    rm -rf "$venv"
    touch "$creating"
    if [[ $stack == conda ]]; then
        local build=cpu_mkl mmcv_build=cpu
        [[ $(uname -sm) == "Linux x86_64" ]] || build=cpu
        if has_gpu; then
            build=cuda mmcv_build=cuda
            nvidia-smi >/dev/null 2>&1 || export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-12.9}
        fi
        local common=(-y -q -p "$venv" --override-channels -c conda-forge python=3.11 "pytorch=$(pinned torch)=$build*")
        "$conda" create "${common[@]}" "torchvision=$(pinned torchvision)" pip
        # Its dependencies would bring upstream mmengine, which has the same import name as OneDL's.
        "$conda" install --no-deps "${common[@]}" "mmcv=2.2.0=$mmcv_build*"
    elif [[ $stack == upstream ]]; then
        "$conda" create -y -q -p "$venv" --override-channels -c conda-forge python=3.10 pip \
            "pytorch=2.1=cpu*" torchvision=0.16 "mmcv=2.1.0=cpu*" "numpy<2"
    else
        "${PYTHON:-python3}" -m venv "$venv"
    fi
    mkdir -p "$state"
    echo "$stack" >"$state/stack"
}

install_torch() { pip install -c "$pins" torch torchvision ninja setuptools wheel packaging numpy; }

compile_mmcv() {
    # Built in isolation, or taken from pip's cache of such a build, mmcv silently has no ops.
    FORCE_CUDA=$(has_gpu && echo 1 || echo 0) PATH=$venv/bin:$PATH \
        pip install -c "$pins" --no-build-isolation --no-cache-dir onedl-mmcv
}

install_packages() {
    # conda-forge's mmcv asks for upstream mmengine by name, which pip would report as a conflict.
    pip install -q -c "$pins" --no-warn-conflicts -e ".[$toolboxes,dev]"
    # The toolboxes ask for opencv-python, which needs libGL. Both builds provide cv2; the last one wins.
    pip install -q -c "$pins" --force-reinstall --no-deps opencv-python-headless
    "$venv/bin/python" -c 'import cv2, mmcv.ops, mmdet.models, mmpretrain, mmseg.models' ||
        die "the installed toolboxes do not import. Delete $venv and run this again."
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [[ -f $state/stack ]]; then
    stack=$(cat "$state/stack")
    [[ ${STACK:-$stack} == "$stack" ]] || die "$venv was made by the $stack route. Delete it or set VENV=DIR."
else
    [[ ! -e $venv || -e $creating ]] || die "$venv exists and was not made by this script. Move it or set VENV=DIR."
    stack=${STACK:-$([[ -n $conda ]] && echo conda || echo pip)}
    case $stack in
    conda)
        [[ -n $conda ]] || die "STACK=conda needs micromamba, mamba or conda on the PATH."
        echo "Setting up $venv from prebuilt packages: about 2 minutes and 3 GB, more for a GPU."
        ;;
    upstream)
        [[ -n $conda ]] || die "STACK=upstream needs micromamba, mamba or conda on the PATH."
        echo "Setting up $venv with upstream's toolboxes: about 3 minutes and 4 GB."
        ;;
    pip)
        check_pip_route
        echo "Setting up $venv with pip: about 15 minutes and 8 GB, since mmcv's ops compile."
        echo "With micromamba, mamba or conda on the PATH it takes about 2 minutes."
        ;;
    *) die "STACK must be conda, pip or upstream, got '$stack'." ;;
    esac
    has_gpu || echo "No GPU is in view, so this is for the CPU. On a login node, set GPU=1."
    create_environment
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
